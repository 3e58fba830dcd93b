// Ordinary requests while a script has switched expandable segments off. It wants memory that
// cudaIpcGetMemHandle accepts, so they go to a pool of cudaMalloc segments. PyTorch sees no pool.
#pragma once

#include "pools/pools.h"

namespace treering::legacy_memory {

// Creates the device's pool if there is none. It outlasts the switch, for the next time.
pools::Handle pool(DeviceIndex device);

}  // namespace treering::legacy_memory
