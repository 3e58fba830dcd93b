#include "foreign_memory.h"

#include "core.h"

namespace treering::foreign_memory {
namespace {

using Source = std::shared_ptr<CUDAAllocator>;

struct Segments {
    std::mutex mutex;  // guards the members below; taken under the core's locks
    std::map<uintptr_t, Segment> by_address;
    int32_t next_order = 0;
    std::vector<void *> deferred_frees;
};

thread_local std::exception_ptr source_error;
thread_local bool inside_source = false;

struct SourceCall {
    SourceCall() {
        frees_need_care++;
        inside_source = true;
    }
    SourceCall(const SourceCall &) = delete;
    SourceCall &operator=(const SourceCall &) = delete;
    ~SourceCall() {
        inside_source = false;
        frees_need_care--;
    }
};

void add_segment(void *base, size_t size_bytes, bool uncached) {
    auto &segments = immortal<Segments>();
    const std::lock_guard lock(segments.mutex);
    segments.by_address[reinterpret_cast<uintptr_t>(base)] = {base, size_bytes, segments.next_order,
                                                              uncached};
    segments.next_order = segments.next_order % (INT32_MAX - 1) + 1;
}

void remove_segment(void *base) {
    auto &segments = immortal<Segments>();
    const std::lock_guard lock(segments.mutex);
    segments.by_address.erase(reinterpret_cast<uintptr_t>(base));
}

void *take_from_source(void *context, size_t size_bytes, int /*device*/, treering_stream stream) {
    const SourceCall call;
    source_error = nullptr;
    try {
        // A graph may be capturing into this pool, which forbids cudaMalloc in the other modes.
        const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        void *base = (*static_cast<Source *>(context))->raw_alloc_with_stream(size_bytes, stream);
        if (base == nullptr) {
            (void)cudaGetLastError();  // or the next kernel launch would be blamed for it
        } else {
            add_segment(base, size_bytes, false);
        }
        return base;
    } catch (const std::exception &) {
        source_error = std::current_exception();
        return nullptr;
    }
}

void return_to_source(void *context, void *base, size_t /*size_bytes*/, int /*device*/,
                      treering_stream /*stream*/) {
    const SourceCall call;
    remove_segment(base);
    try {
        (*static_cast<Source *>(context))->raw_delete(base);
    } catch (const std::exception &error) {
        TORCH_WARN("a MemPool's allocator failed to free a segment: ", error.what());
    }
}

}  // namespace

std::optional<Segment> segment_containing(const void *address) {
    auto &segments = immortal<Segments>();
    const std::lock_guard lock(segments.mutex);
    const auto value = reinterpret_cast<uintptr_t>(address);
    const auto after = segments.by_address.upper_bound(value);
    if (after == segments.by_address.begin()) {
        return std::nullopt;
    }
    const auto &[base, segment] = *std::prev(after);
    return value - base < segment.size_bytes ? std::optional(segment) : std::nullopt;
}

treering_backing backing_from(Source source) {
    return {&take_from_source, &return_to_source,
            [](void *context) { delete static_cast<Source *>(context); },
            new Source(std::move(source))};
}

void rethrow_source_error() {
    if (source_error) {
        std::rethrow_exception(std::exchange(source_error, nullptr));
    }
}

void forget_source_error() {
    source_error = nullptr;
}

bool defer_free(void *pointer) {
    if (inside_source) {
        auto &segments = immortal<Segments>();
        const std::lock_guard lock(segments.mutex);
        segments.deferred_frees.push_back(pointer);
        frees_need_care++;
    }
    return inside_source;
}

void finish_deferred_frees() {
    if (forked || frees_need_care == 0) {
        return;
    }
    auto &segments = immortal<Segments>();
    std::unique_lock lock(segments.mutex);
    const std::vector<void *> waiting = std::exchange(segments.deferred_frees, {});
    lock.unlock();
    for (void *block : waiting) {
        if (treering_free(core, block) == TREERING_INVALID_POINTER) {
            free_uncached(block);
        }
        frees_need_care--;
    }
}

treering_status allocate_uncached(size_t size_bytes, void **pointer) {
    const cudaError_t error = cudaMalloc(pointer, size_bytes);
    if (error == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError();
        return TREERING_OUT_OF_MEMORY;
    }
    C10_CUDA_CHECK(error);
    add_segment(*pointer, size_bytes, true);
    return TREERING_OK;
}

bool is_uncached(const void *pointer) {
    const auto segment = segment_containing(pointer);
    return segment && segment->uncached && segment->base == pointer;
}

bool free_uncached(void *pointer) {
    if (forked) {
        return true;
    }
    if (!is_uncached(pointer)) {
        return false;
    }
    remove_segment(pointer);
    C10_CUDA_IGNORE_ERROR(cudaFree(pointer));
    return true;
}

}  // namespace treering::foreign_memory
