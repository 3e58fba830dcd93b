/* Serving a request that fits no single free extent from several of them, through a view. */
#ifndef TR_STITCH_H
#define TR_STITCH_H

#include "heap.h"

/* A block in a window of a cached view, or NULL. Makes no driver call. */
tr_extent *tr_stitch_cached(tr_heap *heap, tr_lane *lane, uint64_t size_bytes);

/* The longest block that a new view could make of the lane's free memory, up to `size_bytes`. */
uint64_t tr_stitchable_bytes(const tr_heap *heap, const tr_lane *lane, uint64_t size_bytes);
/* Maps a new view for a size that is stitchable. Needs the context's scope. */
treering_status tr_stitch_new(tr_heap *heap, tr_lane *lane, uint64_t size_bytes, tr_extent **block);

#endif
