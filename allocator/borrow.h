/* Moving free memory between lanes, and between small and large blocks.
 *
 * A stream may have memory that another freed once every other stream of the device has passed
 * that free, not only the one that freed it. Scripts often use a tensor on a second stream without
 * recording that, and get away with it on PyTorch's allocator, where memory never changes streams.
 */
#ifndef TR_BORROW_H
#define TR_BORROW_H

#include "heap.h"

/* A free extent of another lane that fits, and that this lane may cut from. Taking no more than is
 * needed keeps a side stream from tying up the main stream's memory behind its own work. */
tr_extent *tr_borrow_fit(tr_heap *heap, const tr_lane *lane, bool small, uint64_t size_bytes);

/* Moves what was freed up to the epoch. */
void tr_move_free(tr_heap *heap, tr_lane *from, tr_lane *to, uint64_t quiet_epoch);
/* Moves all that may be moved from the other lanes into this one. */
void tr_borrow_all(tr_heap *heap, tr_lane *lane);
/* Waits until the lane may have all that the others hold. */
void tr_borrow_wait(tr_heap *heap, const tr_lane *lane);

/* Hands the lane's free memory for small blocks over to large ones, from this size up. */
void tr_borrow_from_small(tr_heap *heap, tr_lane *lane, uint64_t least_bytes,
                          bool spare_small_arena);
/* Hands the front of a free extent over to small blocks, with one split at most. */
tr_extent *tr_take_chunk(tr_heap *heap, tr_lane *lane, tr_extent *extent);
/* Hands back what is free in the small arena. */
void tr_return_to_small(tr_heap *heap, tr_lane *lane);

/* Drops what is kept about streams that may be gone and that nothing depends on. */
void tr_forget_unused_streams(tr_heap *heap, const tr_stream *keep);

#endif
