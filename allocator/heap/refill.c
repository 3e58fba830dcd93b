/* The slow path of an allocation. It tries what costs nothing first, then the driver, and waits
 * for other streams only as the alternative to failing. */
#include <inttypes.h>
#include <stdio.h>

#include "borrow.h"
#include "fences.h"
#include "pages.h"
#include "pending.h"
#include "placement.h"
#include "private_pool.h"
#include "trim.h"

static treering_status reuse_or_ask_driver(tr_want *want) {
    treering_status status = tr_place_as_it_is(want);
    return status || want->block ? status : tr_place_with_driver(want);
}

/* Fails if not even all that is reserved and not allocated could make up for the lack of room. */
static treering_status check_hope(const tr_want *want) {
    tr_heap *heap = want->heap;
    uint64_t unused_bytes = tr_usage_now(&heap->usage, TR_RESERVED_BYTES) -
                            tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES);
    if (want->size_bytes <= unused_bytes || tr_pool_is_backed(want->lane->pool)) {
        return TREERING_OK;
    }
    return tr_pages_check_room(
        heap, tr_round_up(want->size_bytes - unused_bytes, heap->vmm.granule_bytes));
}

static treering_status try_everything(tr_want *want) {
    tr_heap *heap = want->heap;
    treering_status status = reuse_or_ask_driver(want);
    if (status == TREERING_OUT_OF_MEMORY) {
        tr_finish_pending(heap, true);
        if (!want->lane->pool) {
            tr_borrow_wait(heap, want->lane);
        }
        status = reuse_or_ask_driver(want);
    }
    if (status == TREERING_OUT_OF_MEMORY) {
        tr_trim_for_request(heap);
        status = reuse_or_ask_driver(want);
    }
    return status == TREERING_OUT_OF_MEMORY ? tr_place_among_other_kind(want) : status;
}

static treering_status retry(tr_want *want) {
    tr_heap *heap = want->heap;
    want->tight = true;
    heap->usage.retries++;
    tr_pages_measure_ceiling(heap, true);
    treering_status status = check_hope(want);
    if (status) {
        return status;
    }
    do {
        heap->capture_ended = false;
        status = try_everything(want);
    } while (status == TREERING_OUT_OF_MEMORY && heap->capture_ended);
    return status;
}

static treering_status involve_driver(tr_want *want, bool refused) {
    tr_scope scope;
    treering_status status = tr_scope_enter(&scope, &want->heap->vmm.context);
    if (status) {
        return status;
    }
    if (refused || (status = tr_place_with_driver(want)) == TREERING_OUT_OF_MEMORY) {
        status = retry(want);
    }
    tr_pages_measure_ceiling(want->heap, false);
    tr_scope_leave(&scope);
    return status;
}

/* Memory behind a stream that cannot be fenced would otherwise pile up until the device is full. */
static treering_status reuse_after_blind_wait(tr_want *want) {
    tr_heap *heap = want->heap;
    if (!tr_streams_lack_fences(&heap->streams) ||
        !tr_policy_too_much_unused(tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES),
                                   tr_usage_now(&heap->usage, TR_RESERVED_BYTES))) {
        return TREERING_OK;
    }
    tr_finish_pending(heap, true);
    tr_borrow_wait(heap, want->lane);
    return tr_place_as_it_is(want);
}

static treering_status borrow_from_pools(tr_want *want) {
    const tr_stream *stream = want->lane->stream;
    for (treering_pool *pool = want->heap->pools; pool && !want->block; pool = pool->next) {
        for (tr_lane *lane = pool->lanes; lane && pool->use_on_oom; lane = lane->next) {
            if (lane->stream == stream) {
                want->lane = lane;
                (void)tr_place_as_it_is(want);
            }
        }
    }
    return want->block ? TREERING_OK : TREERING_OUT_OF_MEMORY;
}

static treering_status give_up(const tr_want *want) {
    tr_heap *heap = want->heap;
    tr_facts facts = tr_heap_facts(heap);
    tr_policy_note_failure(&heap->policy, &facts);
    char cause[160];
    (void)snprintf(cause, sizeof cause, "%s", treering_last_error());
    return TR_FAIL(TREERING_OUT_OF_MEMORY,
                   "device %d has no room for %" PRIu64 " bytes, with %" PRIu64
                   " allocated and %" PRIu64 " reserved: %s",
                   heap->vmm.context.ordinal, want->size_bytes,
                   tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES),
                   tr_usage_now(&heap->usage, TR_RESERVED_BYTES), cause);
}

treering_status tr_heap_refill(tr_heap *heap, tr_lane *lane, uint64_t size_bytes,
                               tr_extent **block) {
    tr_want want = {
        .heap = heap, .lane = lane, .size_bytes = size_bytes, .small = tr_is_small(size_bytes)};
    if (size_bytes > heap->vmm.device_bytes && !tr_pool_is_backed(lane->pool)) {
        tr_set_error("that is more than the whole device");
        return give_up(&want);
    }
    tr_finish_pending(heap, false);
    tr_forget_unused_streams(heap, lane->stream);
    treering_status status = tr_place_as_it_is(&want);
    if (!status && !want.block) {
        status = reuse_after_blind_wait(&want);
    }
    if (!want.block && (!status || status == TREERING_OUT_OF_MEMORY)) {
        status = involve_driver(&want, status != TREERING_OK);
    }
    if (status == TREERING_OUT_OF_MEMORY && !lane->pool) {
        status = borrow_from_pools(&want);
    }
    *block = want.block;
    return status == TREERING_OUT_OF_MEMORY ? give_up(&want) : status;
}
