#include "refill.h"

#include <inttypes.h>

#include "borrow.h"
#include "facts.h"
#include "fences.h"
#include "pages.h"
#include "pending.h"
#include "placement.h"
#include "trim.h"

static treering_status reuse_or_ask_driver(tr_placement *place) {
    treering_status status = tr_place_as_it_is(place);
    return status || place->block ? status : tr_place_with_driver(place);
}

/* Fails if not even all that is reserved and not allocated could make up for the lack of room. */
static treering_status check_could_fit(const tr_placement *place) {
    tr_heap *heap = place->heap;
    uint64_t unused_bytes = tr_usage_now(&heap->usage, TR_RESERVED_BYTES) -
                            tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES);
    if (place->size_bytes <= unused_bytes || !tr_kind_of(place->lane)->bounded_by_device) {
        return TREERING_OK;
    }
    return tr_pages_check_room(
        heap, tr_round_up(place->size_bytes - unused_bytes, heap->vmm.granule_bytes));
}

static treering_status try_everything(tr_placement *place) {
    tr_heap *heap = place->heap;
    treering_status status = reuse_or_ask_driver(place);
    if (status == TREERING_OUT_OF_MEMORY) {
        tr_finish_pending(heap, true);
        if (tr_kind_of(place->lane)->moves_pages) {
            tr_borrow_wait(heap, place->lane);
        }
        status = reuse_or_ask_driver(place);
    }
    if (status == TREERING_OUT_OF_MEMORY) {
        tr_trim_for_request(heap);
        status = reuse_or_ask_driver(place);
    }
    return status == TREERING_OUT_OF_MEMORY ? tr_place_among_other_size(place) : status;
}

static treering_status retry(tr_placement *place) {
    tr_heap *heap = place->heap;
    place->tight = true;
    heap->usage.retries++;
    tr_pages_measure_ceiling(heap, true);
    treering_status status = check_could_fit(place);
    if (status) {
        return status;
    }
    do {
        heap->capture_ended = false;
        status = try_everything(place);
    } while (status == TREERING_OUT_OF_MEMORY && heap->capture_ended);
    return status;
}

static treering_status involve_driver(tr_placement *place, bool refused) {
    tr_scope scope;
    treering_status status = tr_scope_enter(&scope, &place->heap->vmm.context);
    if (status) {
        return status;
    }
    if (refused || (status = tr_place_with_driver(place)) == TREERING_OUT_OF_MEMORY) {
        status = retry(place);
    }
    tr_pages_measure_ceiling(place->heap, false);
    tr_scope_leave(&scope);
    return status;
}

/* Memory behind a stream that cannot be fenced would otherwise pile up until the device is full. */
static treering_status reuse_after_device_wait(tr_placement *place) {
    tr_heap *heap = place->heap;
    if (!tr_streams_lack_fences(&heap->streams) ||
        !tr_policy_too_much_unused(tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES),
                                   tr_usage_now(&heap->usage, TR_RESERVED_BYTES))) {
        return TREERING_OK;
    }
    tr_finish_pending(heap, true);
    tr_borrow_wait(heap, place->lane);
    return tr_place_as_it_is(place);
}

static treering_status borrow_from_pools(tr_placement *place) {
    const tr_stream *stream = place->lane->stream;
    for (treering_pool *pool = place->heap->pools; pool && !place->block; pool = pool->next) {
        for (tr_lane *lane = pool->zone.lanes; lane && pool->use_on_oom; lane = lane->next) {
            if (lane->stream == stream) {
                place->lane = lane;
                (void)tr_place_as_it_is(place);
            }
        }
    }
    return place->block ? TREERING_OK : TREERING_OUT_OF_MEMORY;
}

static treering_status give_up(const tr_placement *place) {
    tr_heap *heap = place->heap;
    tr_facts facts = tr_heap_facts(heap);
    tr_policy_note_failure(&heap->policy, &facts);
    tr_message cause = tr_copy_error();
    return TR_FAIL(TREERING_OUT_OF_MEMORY,
                   "device %d has no room for %" PRIu64 " bytes, with %" PRIu64
                   " allocated and %" PRIu64 " reserved: %s",
                   heap->vmm.context.ordinal, place->size_bytes,
                   tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES),
                   tr_usage_now(&heap->usage, TR_RESERVED_BYTES), cause.text);
}

treering_status tr_heap_refill(tr_heap *heap, tr_lane *lane, uint64_t size_bytes,
                               tr_extent **block) {
    tr_placement place = {
        .heap = heap, .lane = lane, .size_bytes = size_bytes, .small = tr_is_small(size_bytes)};
    if (size_bytes > heap->vmm.device_bytes && tr_kind_of(lane)->bounded_by_device) {
        tr_set_error("that is more than the whole device");
        return give_up(&place);
    }
    tr_finish_pending(heap, false);
    tr_forget_unused_streams(heap, lane->stream);
    treering_status status = tr_place_as_it_is(&place);
    if (!status && !place.block) {
        status = reuse_after_device_wait(&place);
    }
    if (!place.block && (!status || status == TREERING_OUT_OF_MEMORY)) {
        status = involve_driver(&place, status != TREERING_OK);
    }
    if (status == TREERING_OUT_OF_MEMORY && lane->zone == &heap->main) {
        status = borrow_from_pools(&place);
    }
    *block = place.block;
    return status == TREERING_OUT_OF_MEMORY ? give_up(&place) : status;
}
