#include "observing/profiling.h"

#include <c10/core/Allocator.h>

#include <mutex>

#include "base/core.h"

namespace treering::profiling {
namespace {

constexpr int kScopesBeforeDetaching = 1000;

struct Observation {
    std::mutex mutex;  // guards the members below, and kProfiled; taken before the core's locks
    size_t profiled_scopes = 0;
    int scopes_since_profiled = 0;
};

bool attached() {
    return (detours[0].load() & kProfiled) != 0;
}

// On a thread without a profiler, PyTorch drops the report.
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

Scope::Scope() : profiled_(!forked && c10::memoryProfilingEnabled()) {
    if (forked || !(profiled_ || attached())) {
        return;
    }
    auto &observation = immortal<Observation>();
    const std::lock_guard lock(observation.mutex);
    if (profiled_) {
        observation.profiled_scopes++;
        observation.scopes_since_profiled = 0;
        if (!attached() &&
            treering_add_observer(core, &report_to_profiler, nullptr) == TREERING_OK) {
            set_detour_everywhere(kProfiled, true);
        }
    } else if (observation.profiled_scopes == 0 &&
               ++observation.scopes_since_profiled == kScopesBeforeDetaching) {
        treering_remove_observer(core, &report_to_profiler, nullptr);
        set_detour_everywhere(kProfiled, false);
    }
}

Scope::~Scope() {
    if (profiled_) {
        auto &observation = immortal<Observation>();
        const std::lock_guard lock(observation.mutex);
        observation.profiled_scopes--;
    }
}

}  // namespace treering::profiling
