// Where the core's memory lies, and in which of PyTorch's pools.
#pragma once

#include <treering/inspect.h>

#include "base/torch_versions.h"

namespace treering::layout {

struct Span : treering_span {
    // Read during the walk: afterwards a released pool may be gone.
    MempoolId_t pool_id;
    bool from_source;

    bool is_on_device() const {
        return state != TREERING_SPAN_PAUSED && state != TREERING_SPAN_SPILLED;
    }
};

std::vector<Span> spans(DeviceIndex device);
// The live block's device and span. Throws if there is none.
std::pair<int, treering_span> block_containing(const void *pointer);

}  // namespace treering::layout
