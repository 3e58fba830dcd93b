// Reaches the methods of PyTorch's allocator interface that Python has no way to call.
#include <base/torch_versions.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace caching = c10::cuda::CUDACachingAllocator;

// Counts events by their action.
EXPORT int *attach_tracker() {
    static int counts[16];
    caching::attachAllocatorTraceTracker(
        [](const caching::TraceEntry &entry) { counts[entry.action_]++; });
    return counts;
}

EXPORT size_t largest_workspace() {
    size_t size_bytes = 0;
    caching::cacheInfo(0, &size_bytes);
    return size_bytes;
}

EXPORT bool lies_in_its_base_allocation(char *pointer, size_t size_bytes) {
    size_t base_bytes = 0;
    const char *base = static_cast<char *>(caching::getBaseAllocation(pointer, &base_bytes));
    return base <= pointer && pointer + size_bytes <= base + base_bytes;
}

// The raw interface works only where a block's context is its address.
EXPORT void *raw_copy_of(const void *pointer, size_t size_bytes) {
    c10::Allocator *allocator = c10::GetAllocator(c10::kCUDA);
    void *copy = allocator->raw_allocate(size_bytes);
    allocator->copy_data(copy, pointer, size_bytes);
    return copy;
}

EXPORT void raw_free(void *pointer) {
    c10::GetAllocator(c10::kCUDA)->raw_deallocate(pointer);
}

// The history's recorder runs in the middle of a request, after its pool has been chosen.
EXPORT void interrupt_next_request(void (*interruption)()) {
    static void (*waiting)();
    waiting = interruption;
    treering::HistorySettings settings;
    settings.enabled = true;
    settings.when = caching::RecordContext::STATE;
    settings.recorder = []() -> treering::Context {
        if (const auto interrupt = std::exchange(waiting, nullptr)) {
            interrupt();
        }
        return nullptr;
    };
    settings.apply_to(*caching::get());
}
