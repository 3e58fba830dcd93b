// The core's memory as PyTorch describes its own: segments tiled with blocks, and their history.
#pragma once

#include "base/torch_versions.h"

namespace treering::snapshots {

// A `pool` of (0, 0) means every pool and the heap.
caching::SnapshotInfo take(MempoolId_t pool, bool include_traces);

}  // namespace treering::snapshots
