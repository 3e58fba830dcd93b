#include "pages.h"

#include <inttypes.h>

#include "fences.h"
#include "policy.h"
#include "private_pool.h"

treering_status tr_pages_check_limit(const tr_heap *heap, uint64_t size_bytes) {
    if (tr_usage_now(&heap->usage, TR_RESERVED_BYTES) + size_bytes <= heap->limit_bytes) {
        return TREERING_OK;
    }
    return TR_FAIL(TREERING_OUT_OF_MEMORY, "the limit of %" PRIu64 " bytes would be passed",
                   heap->limit_bytes);
}

void tr_pages_account(tr_heap *heap, const tr_region *region, tr_range range, CUstream stream,
                      bool added) {
    if (added) {
        tr_usage_add(&heap->usage, TR_PAGES, region->small, 1);
        tr_usage_add(&heap->usage, TR_RESERVED_BYTES, region->small, tr_range_bytes(range));
        heap->usage.all_time_peak_reserved_bytes =
            tr_max(heap->usage.all_time_peak_reserved_bytes,
                   tr_usage_now(&heap->usage, TR_RESERVED_BYTES));
    } else {
        tr_usage_remove(&heap->usage, TR_PAGES, region->small, 1);
        tr_usage_remove(&heap->usage, TR_RESERVED_BYTES, region->small, tr_range_bytes(range));
    }
    heap->listen(heap, (treering_event){.kind = added ? TREERING_EVENT_MAP : TREERING_EVENT_UNMAP,
                                        .address = range.start,
                                        .size_bytes = tr_range_bytes(range),
                                        .stream = stream,
                                        .pool = region->arena->pool});
}

static void account_pages(tr_heap *heap, const tr_lane *lane, const tr_extent *extent, bool added) {
    for (tr_range page = {.end = extent->address}; page.end < tr_extent_end(extent);) {
        page = (tr_range){page.end, tr_page_end(tr_page_at(extent->region, page.end))};
        tr_pages_account(heap, extent->region, page, lane->stream->handle, added);
    }
}

static tr_arena *arena_for(tr_heap *heap, const tr_lane *lane, bool small) {
    return lane->pool ? &lane->pool->arena : &heap->arenas[small];
}

treering_status tr_pages_add(tr_heap *heap, tr_lane *lane, bool small, uint64_t size_bytes,
                             bool exact, tr_extent **joined) {
    tr_arena *arena = arena_for(heap, lane, small);
    tr_growth growth = tr_policy_growth(heap, arena, size_bytes, exact);
    tr_extent *extent = NULL;
    treering_status status;
    if ((status = tr_pages_check_limit(heap, growth.size_bytes)) ||
        (status = tr_arena_grow(arena, growth.size_bytes, growth.page_bytes, growth.region_bytes,
                                &extent))) {
        return status;
    }
    account_pages(heap, lane, extent, true);
    tr_policy_note_growth(heap);
    *joined = tr_heap_list_free(heap, lane, small, extent);
    return TREERING_OK;
}

uint64_t tr_pages_shortfall(tr_heap *heap, const tr_lane *lane, uint64_t size_bytes) {
    const tr_extent *frontier = arena_for(heap, lane, false)->frontier;
    const tr_extent *last = frontier ? frontier->before : NULL;
    if (!last || last->index != &lane->free[false] || last->size_bytes >= size_bytes ||
        last->size_bytes + frontier->size_bytes < size_bytes) {
        return size_bytes;
    }
    return size_bytes - last->size_bytes;
}

treering_status tr_pages_extend(tr_heap *heap, tr_lane *lane, uint64_t size_bytes, bool exact,
                                tr_extent **fit) {
    treering_status status =
        tr_pages_add(heap, lane, false, tr_pages_shortfall(heap, lane, size_bytes), exact, fit);
    assert(status || (*fit)->size_bytes >= size_bytes);
    return status;
}

static bool can_release(const tr_extent *extent, uint64_t quiet_epoch) {
    return extent->epoch <= quiet_epoch && tr_releasable_bytes(extent) > 0;
}

static void mark_leaving(const tr_extent *extent) {
    tr_range whole = tr_inner_pages(extent);
    for (tr_page *page; whole.start < whole.end; whole.start = tr_page_end(page)) {
        page = tr_page_at(extent->region, whole.start);
        page->leaving = true;
    }
}

/* Unlists the whole pages, and chains them through `next`. Their remnants hold no whole page. */
static void collect(tr_heap *heap, tr_free_index *index, uint64_t quiet_epoch, tr_extent **chain) {
    tr_extent *extent = tr_index_from_size(index, heap->vmm.granule_bytes);
    for (tr_extent *next; extent && tr_slab_reserve(&heap->records, 2); extent = next) {
        next = tr_index_next_up(extent);
        if (can_release(extent, quiet_epoch)) {
            mark_leaving(extent);
            tr_range whole = tr_inner_pages(extent);
            tr_extent *taken =
                tr_extent_take_range(&heap->records, extent, whole.start, tr_range_bytes(whole));
            taken->next = *chain;
            *chain = taken;
        }
    }
}

void tr_pages_release_quiet(tr_heap *heap, tr_lane *lanes) {
    uint64_t quiet_epoch = tr_streams_quiet_epoch(&heap->streams, NULL);
    for (tr_lane *lane = lanes; lane; lane = lane->next) {
        tr_extent *leaving = NULL;
        collect(heap, &lane->free[false], quiet_epoch, &leaving);
        collect(heap, &lane->free[true], quiet_epoch, &leaving);
        if (leaving) {
            tr_views_drop_leaving_pages(&heap->views);
        }
        while (leaving) {
            tr_extent *extent = leaving;
            leaving = extent->next;
            account_pages(heap, lane, extent, false);
            tr_arena_shrink(extent->region->arena, extent);
        }
    }
    tr_views_evict_idle(&heap->views, quiet_epoch, true);
}
