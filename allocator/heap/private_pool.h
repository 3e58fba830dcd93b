/* A pool is a zone of its own, inside a device's heap. See include/treering/pool.h. */
#ifndef TR_PRIVATE_POOL_H
#define TR_PRIVATE_POOL_H

#include "state.h"

treering_status tr_pool_create(tr_heap *heap, const treering_backing *backing, void *user_data,
                               treering_pool **pool);
/* Releases all of it, whatever its state. Needs the context's scope. */
void tr_pool_destroy(treering_pool *pool);

treering_status tr_pool_forgo_splitting(treering_pool *pool);

treering_status tr_pool_claim(treering_pool *pool, uint64_t address, uint64_t size_bytes,
                              tr_extent **block);

/* Released pools are always trimmed, and trimmable ones along with the heap. */
typedef enum tr_trim_scope { TR_TRIM_RELEASED, TR_TRIM_ALL, TR_TRIM_ALL_EXACTLY } tr_trim_scope;
bool tr_pools_can_trim(const tr_heap *heap, tr_trim_scope scope);
/* A graph may have been launched on any stream, so the whole device must have been waited for. */
void tr_pools_trim(tr_heap *heap, tr_trim_scope scope);

#endif
