// Memory that treering does not map itself: the segments that a MemPool takes from the user's own
// allocator, and single cudaMalloc blocks while caching is switched off.
#pragma once

#include <treering/pool.h>

#include "torch_versions.h"

namespace treering::foreign_memory {

struct Segment {
    void *base;
    size_t size_bytes;
    int32_t order;  // of creation, which NCCL needs to be the same on every rank
    bool uncached;
};

std::optional<Segment> segment_containing(const void *address);

// Keeps `source` alive until the backing's `finish` is called.
treering_backing backing_from(std::shared_ptr<CUDAAllocator> source);
// An exception cannot cross the core, so it waits for this call on the same thread.
void rethrow_source_error();
void forget_source_error();

// A source runs under the core's lock, and one written in Python may collect a tensor there. Such
// a free has to wait. This is above 0 while a source runs or a free waits.
inline std::atomic<int> frees_need_care{0};
// False unless this thread is inside a source.
bool defer_free(void *pointer);
void finish_deferred_frees();

treering_status allocate_uncached(size_t size_bytes, void **pointer);
bool is_uncached(const void *pointer);
// False if the pointer is not such a block.
bool free_uncached(void *pointer);

}  // namespace treering::foreign_memory
