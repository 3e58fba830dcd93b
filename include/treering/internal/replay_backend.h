/* What the trace player needs of an allocator, so that one recording can be played through several.
 *
 * trace/treering_backend.c is treering's. PyTorch's is compiled against the user's installation,
 * from treering/replay/pytorch_backend.cpp, which is why this header is shipped. A process has one
 * backend, and calls it from one thread.
 *
 * Internal: for treering's own libraries. Any release may change it.
 */
#ifndef TREERING_INTERNAL_REPLAY_BACKEND_H
#define TREERING_INTERNAL_REPLAY_BACKEND_H

#include "../treering.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One device's. What an allocator does not have, or does not count, stays 0. */
typedef struct trace_figures {
    uint64_t live_bytes, peak_requested_bytes;
    uint64_t reserved_bytes, peak_reserved_bytes;
    uint64_t stitched_allocations, waits, device_synchronizations;
    uint64_t address_space_bytes, views;
    uint64_t host_bytes; /* for all devices together */
} trace_figures;

/* A function that returns false has failed for a reason other than a full device, which
 * `last_error` gives. A pool is the backend's own number for it, and 0 is none. */
typedef struct trace_backend {
    /* The pointer is NULL if the request is empty or does not fit. */
    bool (*allocate)(int device, treering_stream stream, uint64_t pool, uint64_t size_bytes,
                     void **pointer);
    bool (*free)(void *pointer);
    bool (*record_stream)(void *pointer, int device, treering_stream stream);
    bool (*create_pool)(int device, uint64_t *pool);
    bool (*release_pool)(int device, uint64_t pool);
    bool (*trim)(int device, bool only_released_pools);
    void (*tick)(void); /* optional */
    trace_figures (*figures)(int device);
    const char *(*last_error)(void);
} trace_backend;

/* What a backend's library exports. */
TREERING_API const trace_backend *trace_loaded_backend(int device_count);

#ifdef __cplusplus
}
#endif
#endif
