#include "trim.h"

#include "borrow.h"
#include "fences.h"
#include "pages.h"
#include "pending.h"
#include "policy.h"
#include "private_pool.h"

/* A page is free as a whole only once its pieces, of whatever lane and kind, have been joined. */
static void release_from_heap(tr_heap *heap, tr_lane *lane) {
    tr_borrow_all(heap, lane);
    tr_borrow_from_small(heap, lane, 0, false);
    tr_views_evict_idle(&heap->views, tr_streams_quiet_epoch(&heap->streams, NULL), false);
    tr_pages_release_quiet(heap, heap->lanes);
    tr_return_to_small(heap, lane);
}

treering_status tr_trim(tr_heap *heap) {
    tr_scope scope;
    treering_status status = tr_scope_enter(&scope, &heap->vmm.context);
    if (status) {
        return status;
    }
    /* PyTorch's empty_cache waits for the whole device, and scripts may lean on that. */
    bool can_wait = !tr_streams_capturing(&heap->streams);
    if (!can_wait || !(status = tr_streams_synchronize(&heap->streams))) {
        tr_finish_pending(heap, can_wait);
        release_from_heap(heap, heap->recent_lane);
        if (can_wait) {
            tr_pools_trim_released(heap);
        }
        tr_forget_unused_streams(heap, heap->recent_lane->stream);
        tr_vmm_retry_refused(&heap->vmm);
        tr_policy_note_trim(heap);
    }
    tr_scope_leave(&scope);
    return status;
}

treering_status tr_trim_pools(tr_heap *heap) {
    if (!tr_pools_any_released(heap) || tr_streams_capturing(&heap->streams)) {
        return TREERING_OK;
    }
    tr_scope scope;
    treering_status status = tr_scope_enter(&scope, &heap->vmm.context);
    if (status) {
        return status;
    }
    if (!(status = tr_streams_synchronize(&heap->streams))) {
        tr_finish_pending(heap, false);
        tr_pools_trim_released(heap);
    }
    tr_scope_leave(&scope);
    return status;
}

void tr_trim_for_request(tr_heap *heap, tr_lane *lane) {
    tr_trim_pools(heap);
    tr_streams_wait(&heap->streams, NULL, heap->streams.epoch);
    release_from_heap(heap, lane->pool ? heap->recent_lane : lane);
    tr_views_unreserve_retired(&heap->views);
    tr_arena_drop_empty_regions(&heap->arenas[false]);
    tr_arena_drop_empty_regions(&heap->arenas[true]);
}
