#include "treering_backend.h"

#include <treering/inspect.h>
#include <treering/internal/pool_options.h>
#include <treering/pool.h>

static treering_allocator *played;

static bool allocate(int device, treering_stream stream, uint64_t pool, uint64_t size_bytes,
                     void **pointer) {
    treering_request request = {.size_bytes = size_bytes,
                                .device = device,
                                .stream = stream,
                                .stream_is_permanent = true,
                                .pool = (treering_pool *)(uintptr_t)pool};
    treering_status status = treering_alloc_request(played, &request, pointer);
    if (status == TREERING_OUT_OF_MEMORY || status == TREERING_INVALID_ARGUMENT) {
        *pointer = NULL;
        return true;
    }
    return status == TREERING_OK;
}

static bool free_block(void *pointer) {
    return treering_free(played, pointer) == TREERING_OK;
}

static bool record_stream(void *pointer, int device, treering_stream stream) {
    return treering_record_stream(played, pointer, device, stream, true) == TREERING_OK;
}

static bool create_pool(int device, uint64_t *pool) {
    treering_pool *created = NULL;
    treering_status status = treering_pool_create(played, device, NULL, NULL, &created);
    *pool = (uintptr_t)created;
    return status == TREERING_OK;
}

static bool release_pool(int device, uint64_t pool) {
    (void)device;
    treering_pool_release((treering_pool *)(uintptr_t)pool);
    return true;
}

static bool trim(int device, bool only_released_pools) {
    return (only_released_pools ? treering_trim_pools(played, device)
                                : treering_trim(played, device)) == TREERING_OK;
}

static void tick(void) {
    treering_tick(played);
}

static trace_figures figures(int device) {
    treering_stats stats = {0};
    treering_get_stats(played, device, &stats);
    return (trace_figures){
        .live_bytes = stats.requested_bytes[TREERING_ALL].current,
        .peak_requested_bytes = stats.requested_bytes[TREERING_ALL].peak,
        .reserved_bytes = stats.reserved_bytes[TREERING_ALL].current,
        .peak_reserved_bytes = stats.reserved_bytes[TREERING_ALL].peak,
        .stitched_allocations = stats.stitched_allocations,
        .waits = stats.waits,
        .device_synchronizations = stats.device_synchronizations,
        .address_space_bytes = stats.address_space_bytes,
        .views = stats.view_count,
        .host_bytes = stats.host_bytes,
    };
}

const trace_backend *trace_treering_backend(treering_allocator *allocator) {
    static const trace_backend backend = {
        .allocate = allocate,
        .free = free_block,
        .record_stream = record_stream,
        .create_pool = create_pool,
        .release_pool = release_pool,
        .trim = trim,
        .tick = tick,
        .figures = figures,
        .last_error = treering_last_error,
    };
    played = allocator;
    return &backend;
}
