// The core's counts, in the form of torch.cuda.memory_stats.
#pragma once

#include "base/torch_versions.h"

namespace treering::statistics {

DeviceStats read(DeviceIndex device);
void reset_peaks(DeviceIndex device);
void reset_totals(DeviceIndex device);

}  // namespace treering::statistics
