/* One device's heap: it decides where bytes live, and knows nothing of whose they are.
 *
 * The short paths are here: a request takes the best fit in its lane, and a free coalesces there.
 * Everything else falls through to refill.c. The caller holds the device's lock throughout.
 */
#ifndef TR_HEAP_H
#define TR_HEAP_H

#include <treering/internal/events.h>
#include <treering/pool.h>

#include "error.h"
#include "guards.h"
#include "policy.h"
#include "streams.h"
#include "usage.h"
#include "views.h"

/* What one stream has freed, in the heap or in one pool. The stream may reuse it at once. */
typedef struct tr_lane {
    tr_stream *stream;
    treering_pool *pool;
    struct tr_lane *next;
    uint64_t epoch;        /* of its latest free */
    uint64_t idle_epoch;   /* `epoch` when the stream was last announced as idle */
    tr_free_index free[2]; /* for large blocks and for small ones */
    tr_arena arenas[2];
} tr_lane;

/* The lane, among these and the later ones, that lists the extent; or NULL. */
static inline tr_lane *tr_lane_listing(tr_lane *lanes, const tr_extent *extent) {
    while (lanes && extent->index != &lanes->free[false] && extent->index != &lanes->free[true]) {
        lanes = lanes->next;
    }
    return lanes;
}

/* A stream that was recorded on a block: in the block's list while that is live, and in the
 * stream's queue once it is pending. */
typedef struct tr_use {
    struct tr_use *next;
    tr_stream *stream;
    tr_extent *block;
} tr_use;

typedef struct tr_heap tr_heap;
/* Told of what happens without being asked for; device, generation and totals are left unset. */
typedef void tr_listener(tr_heap *heap, treering_event event);

struct tr_heap {
    tr_slab records;
    tr_lane *recent_lane; /* of a permanent stream, outside the pools; never NULL */
    tr_usage usage;
    tr_streams streams;

    tr_lane *lanes;
    tr_lane *default_lane;
    treering_pool *pools;
    tr_slab uses;
    tr_views views;
    uint64_t survey_count;
    unsigned flags;
    uint64_t limit_bytes;
    uint64_t ceiling_bytes; /* what it holds and what the device had free, when last asked */
    uint64_t ceiling_due;   /* the count of mappings at which to ask again */
    bool capture_ended;     /* set by a visitor: waits that a request had to skip may work now */
    uint64_t baked_in_serial, always_baked_in_serial; /* see graphs.h */
    tr_policy policy;
    tr_listener *listen;
    tr_vmm vmm;
};

treering_status tr_heap_open(tr_heap *heap, int device, unsigned flags,
                             const _Atomic unsigned *capture_counts);
void tr_heap_close(tr_heap *heap);
treering_status tr_heap_enable_peer(tr_heap *heap, int peer);

treering_status tr_heap_check_pool(const tr_heap *heap, const treering_pool *pool);
/* Finds or adds the lane for a request. */
treering_status tr_heap_lane(tr_heap *heap, const treering_request *request, tr_lane **lane);
/* Removes a lane that holds no free memory. What others borrowed from its arenas stays mapped. */
void tr_heap_drop_lane(tr_heap *heap, tr_lane *lane);
/* Removes the heap's lanes, or a pool's, with all their memory. Needs the context's scope. */
void tr_heap_destroy_lanes(tr_heap *heap, treering_pool *pool);

tr_facts tr_heap_facts(const tr_heap *heap);

/* The slow path of an allocation, in refill.c. Sets the block's lane, view and pointer. */
treering_status tr_heap_refill(tr_heap *heap, tr_lane *lane, uint64_t size_bytes,
                               tr_extent **block);
/* The slow path of a free, in pending.c. A block with recorded streams is left pending. */
void tr_heap_retire(tr_heap *heap, tr_extent *block);

/* These tell the listener. The first is for a block that has just been made, stitched or not. */
void tr_heap_announce_placement(tr_heap *heap, const tr_extent *block);
void tr_heap_announce_completion(tr_heap *heap, const tr_extent *block);

/* Small blocks have pages of their own, so that one that survives pins no large page. */
TR_INLINE bool tr_is_small(uint64_t size_bytes) {
    return size_bytes <= TREERING_SMALL_BYTES;
}

TR_INLINE uint64_t tr_block_bytes(uint64_t requested_bytes) {
    return tr_round_up(requested_bytes, TREERING_ALIGNMENT);
}

TR_INLINE tr_extent *tr_heap_as_block(tr_lane *lane, bool small, tr_extent *extent) {
    extent->small = small;
    extent->plain = true;
    extent->lane = lane;
    extent->view = NULL;
    extent->next = NULL;
    extent->pointer = extent->address;
    return extent;
}

/* Cuts a block for the lane from the front of a free extent, with one split at most. */
TR_INLINE tr_extent *tr_heap_cut(tr_heap *heap, tr_lane *lane, bool small, tr_extent *extent,
                                 uint64_t size_bytes) {
    return tr_heap_as_block(lane, small, tr_extent_take_front(&heap->records, extent, size_bytes));
}

/* Bytes that a block has among those of the other size count as reserved for its own, so that the
 * statistics never show more allocated than reserved. */
static inline void tr_heap_count_placement(tr_heap *heap, tr_extent *block, uint64_t size_bytes) {
    if (block->small != tr_is_small(size_bytes)) {
        block->plain = false;
        tr_usage_shift(&heap->usage, TR_RESERVED_BYTES, !block->small, size_bytes);
    }
}

TR_INLINE void tr_heap_hand_out(tr_heap *heap, tr_extent *block, uint64_t requested_bytes) {
    bool small = tr_is_small(tr_block_bytes(requested_bytes));
    block->state = TR_EXTENT_LIVE;
    block->uses = NULL;
    block->requested_bytes = requested_bytes;
    block->lane->stream->reference_count++;
    tr_usage_add_live(&heap->usage, TR_BLOCKS, small, 1);
    tr_usage_add_live(&heap->usage, TR_REQUESTED_BYTES, small, requested_bytes);
    tr_usage_add_live(&heap->usage, TR_ALLOCATED_BYTES, small, tr_block_bytes(requested_bytes));
    if (TR_UNLIKELY(tr_usage_now(&heap->usage, TR_PENDING_BLOCKS))) {
        tr_usage_note_active_peak(&heap->usage);
    }
}

TR_INLINE treering_status tr_heap_alloc(tr_heap *heap, const treering_request *request,
                                        tr_extent **block) {
    treering_status status;
    tr_lane *lane = heap->recent_lane;
    bool is_recent = request->stream == lane->stream->handle && !request->pool &&
                     (request->stream_is_permanent || !request->stream);
    if (TR_UNLIKELY(!is_recent) && (status = tr_heap_lane(heap, request, &lane))) {
        return status;
    }
    uint64_t size_bytes = tr_block_bytes(request->size_bytes);

    bool small = tr_is_small(size_bytes);
    tr_extent *fit = tr_index_find(&lane->free[small], size_bytes);
    if (TR_LIKELY(fit && !request->pool && heap->records.spare_count &&
                  !tr_is_exposed(fit, fit->address + size_bytes))) {
        *block = tr_heap_cut(heap, lane, small, fit, size_bytes);
    } else if ((status = tr_heap_refill(heap, lane, size_bytes, block))) {
        return status;
    }
    tr_heap_hand_out(heap, *block, request->size_bytes);
    return TREERING_OK;
}

TR_INLINE tr_extent *tr_heap_list_free(tr_heap *heap, tr_lane *lane, bool small,
                                       tr_extent *extent) {
    extent->state = TR_EXTENT_FREE;
    lane->epoch = tr_max(lane->epoch, extent->epoch);
    return tr_extent_list(&heap->records, &lane->free[small], extent);
}

/* A free comes in two steps, so that it can be announced in between. Neither needs memory. */
TR_INLINE void tr_heap_count_free(tr_heap *heap, const tr_extent *block) {
    bool small = tr_is_small(block->requested_bytes);
    tr_usage_remove(&heap->usage, TR_BLOCKS, small, 1);
    tr_usage_remove(&heap->usage, TR_REQUESTED_BYTES, small, block->requested_bytes);
    tr_usage_remove(&heap->usage, TR_ALLOCATED_BYTES, small,
                    tr_block_bytes(block->requested_bytes));
}

TR_INLINE void tr_heap_free(tr_heap *heap, tr_extent *block) {
    block->epoch = heap->streams.epoch;
    if (TR_UNLIKELY(!block->plain)) {
        tr_heap_retire(heap, block);
        return;
    }
    block->lane->stream->reference_count--;
    tr_heap_list_free(heap, block->lane, block->small, block);
}

#endif
