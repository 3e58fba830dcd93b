/* A pool is an arena and lanes of its own, inside a device's heap. See include/treering/pool.h. */
#ifndef TR_PRIVATE_POOL_H
#define TR_PRIVATE_POOL_H

#include "heap.h"

struct treering_pool {
    tr_heap *heap;
    treering_pool *next;
    tr_lane *lanes;
    treering_backing backing; /* `allocate` is NULL without one */
    void *user_data;
    bool released, no_split, use_on_oom;
    tr_arena arena;
};

treering_status tr_pool_create(tr_heap *heap, const treering_backing *backing, void *user_data,
                               treering_pool **pool);
/* Releases all of it, whatever its state. This and tr_pool_grow need the context's scope. */
void tr_pool_destroy(treering_pool *pool);

treering_status tr_pool_forgo_splitting(treering_pool *pool);

/* Leaves the block NULL if nothing fits. */
treering_status tr_pool_reuse(tr_lane *lane, uint64_t size_bytes, tr_extent **block);
/* Makes sure that something fits. */
treering_status tr_pool_grow(tr_lane *lane, uint64_t size_bytes, bool exact);
treering_status tr_pool_claim(treering_pool *pool, uint64_t address, uint64_t size_bytes,
                              tr_extent **block);

/* A block from a pool that offers its memory to requests that would fail, or NULL. */
tr_extent *tr_pools_lend(tr_heap *heap, const tr_stream *stream, uint64_t size_bytes);

bool tr_pools_any_released(const tr_heap *heap);
/* A graph may have been launched on any stream, so the whole device must have been waited for. */
void tr_pools_trim_released(tr_heap *heap);

#endif
