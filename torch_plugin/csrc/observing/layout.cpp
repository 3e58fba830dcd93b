#include "observing/layout.h"

#include "base/core.h"
#include "pools/pools.h"

namespace treering::layout {
namespace {

struct Walk {
    std::vector<Span> spans;
    bool complete = true;
};

void collect_span(void *context, const treering_span *span) {
    auto &walk = *static_cast<Walk *>(context);
    try {
        walk.spans.push_back({*span, pools::id_of(span->pool), pools::has_source(span->pool)});
    } catch (const std::bad_alloc &) {
        walk.complete = false;
    }
}

}  // namespace

std::vector<Span> spans(DeviceIndex device) {
    Walk walk;
    check(treering_walk(core, device, &collect_span, &walk));
    if (!walk.complete) {
        throw std::bad_alloc();
    }
    return std::move(walk.spans);
}

std::pair<int, treering_span> block_containing(const void *pointer) {
    std::pair<int, treering_span> found;
    TORCH_CHECK(treering_find(core, pointer, &found.first, &found.second) == TREERING_OK,
                "invalid device pointer: ", pointer);
    return found;
}

}  // namespace treering::layout
