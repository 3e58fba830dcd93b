// The core's memory as PyTorch describes its own: statistics, and segments tiled with blocks.
#pragma once

#include <treering/inspect.h>

#include "torch_versions.h"

namespace treering::layout {

struct Span : treering_span {
    // Read during the walk: afterwards a released pool may be gone.
    MempoolId_t pool_id;
    bool from_source;
};

std::vector<Span> spans(DeviceIndex device);
// In order of address. A `pool` of (0, 0) means every pool and the heap.
std::vector<caching::SegmentInfo> segments(DeviceIndex device, MempoolId_t pool);
// PyTorch's viewer undoes a trace from its end, and needs each mapping that it undoes to lie in one
// segment. This splits those that have since come to span several.
void fit_traces_to_segments(caching::SnapshotInfo &snapshot);

DeviceStats statistics(DeviceIndex device);
void reset_peaks(DeviceIndex device);
void reset_totals(DeviceIndex device);

}  // namespace treering::layout
