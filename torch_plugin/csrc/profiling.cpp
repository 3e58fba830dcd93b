#include "profiling.h"

#include <c10/core/Allocator.h>

#include <mutex>

#include "core.h"

namespace treering::profiling {
namespace {

struct Scopes {
    std::mutex mutex;  // guards the count, and the observer that is attached while it is above 0
    size_t count = 0;
};

void report_to_profiler(void * /*context*/, const treering_event *event) {
    if (event->kind != TREERING_EVENT_ALLOC && event->kind != TREERING_EVENT_FREE) {
        return;
    }
    const auto size_bytes = static_cast<int64_t>(aligned(event->size_bytes));
    c10::reportMemoryUsageToProfiler(reinterpret_cast<void *>(event->address),
                                     event->kind == TREERING_EVENT_ALLOC ? size_bytes : -size_bytes,
                                     event->allocated_bytes, event->reserved_bytes,
                                     {c10::kCUDA, static_cast<c10::DeviceIndex>(event->device)});
}

}  // namespace

Scope::Scope() : observing_(c10::memoryProfilingEnabled() && !forked) {
    if (observing_) {
        auto &scopes = immortal<Scopes>();
        const std::lock_guard lock(scopes.mutex);
        if (scopes.count == 0) {
            observing_ = treering_add_observer(core, &report_to_profiler, nullptr) == TREERING_OK;
        }
        scopes.count += observing_ ? 1 : 0;
    }
}

Scope::~Scope() {
    if (observing_) {
        auto &scopes = immortal<Scopes>();
        const std::lock_guard lock(scopes.mutex);
        if (--scopes.count == 0) {
            treering_remove_observer(core, &report_to_profiler, nullptr);
        }
    }
}

}  // namespace treering::profiling
