/* A pool is lanes of its own, inside a device's heap. See include/treering/pool.h. */
#ifndef TR_PRIVATE_POOL_H
#define TR_PRIVATE_POOL_H

#include "heap.h"

struct treering_pool {
    tr_heap *heap;
    treering_pool *next;
    tr_lane *lanes;
    treering_backing backing; /* `allocate` is NULL without one */
    void *user_data;
    bool released, no_split, use_on_oom, trimmable;
    uint64_t reserved_bytes;
    uint64_t baked_in_serial; /* see graphs.h */
};

treering_status tr_pool_create(tr_heap *heap, const treering_backing *backing, void *user_data,
                               treering_pool **pool);
/* Releases all of it, whatever its state. This and tr_pool_add_segment need the context's scope. */
void tr_pool_destroy(treering_pool *pool);

treering_status tr_pool_forgo_splitting(treering_pool *pool);

/* These three take NULL for the heap itself. */
static inline bool tr_pool_is_backed(const treering_pool *pool) {
    return pool && pool->backing.allocate;
}
/* Whether a free extent of the pool that is long enough should serve the request. */
bool tr_pool_accepts(const treering_pool *pool, const tr_extent *fit, uint64_t size_bytes);
/* How much of it the block then takes. */
static inline uint64_t tr_pool_cut_bytes(const treering_pool *pool, const tr_extent *fit,
                                         uint64_t size_bytes) {
    return pool && pool->no_split ? fit->size_bytes : size_bytes;
}
/* Gets a segment that fits from the pool's backing. */
treering_status tr_pool_add_segment(tr_lane *lane, uint64_t size_bytes, bool exact,
                                    tr_extent **fit);
treering_status tr_pool_claim(treering_pool *pool, uint64_t address, uint64_t size_bytes,
                              tr_extent **block);

/* Released pools are always trimmed, and trimmable ones along with the heap. */
typedef enum tr_trim_scope { TR_TRIM_RELEASED, TR_TRIM_ALL, TR_TRIM_ALL_EXACTLY } tr_trim_scope;
bool tr_pools_can_trim(const tr_heap *heap, tr_trim_scope scope);
/* A graph may have been launched on any stream, so the whole device must have been waited for. */
void tr_pools_trim(tr_heap *heap, tr_trim_scope scope);

#endif
