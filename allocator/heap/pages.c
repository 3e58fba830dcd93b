#include "pages.h"

#include <inttypes.h>

#include "block.h"
#include "facts.h"
#include "fences.h"
#include "graphs.h"
#include "guards.h"

treering_status tr_pages_check_limit(const tr_heap *heap, uint64_t size_bytes) {
    if (tr_usage_now(&heap->usage, TR_RESERVED_BYTES) + size_bytes <= heap->limit_bytes) {
        return TREERING_OK;
    }
    return TR_FAIL(TREERING_OUT_OF_MEMORY, "the limit of %" PRIu64 " bytes would be passed",
                   heap->limit_bytes);
}

treering_status tr_pages_check_room(tr_heap *heap, uint64_t size_bytes) {
    treering_status status = tr_pages_check_limit(heap, size_bytes);
    return status ? status : tr_vmm_check_room(&heap->vmm, size_bytes);
}

void tr_pages_measure_ceiling(tr_heap *heap, bool now) {
    enum { MAPPINGS_BETWEEN_MEASURES = 64 };
    if (now || heap->vmm.calls.map >= heap->ceiling_due) {
        heap->ceiling_bytes =
            tr_usage_now(&heap->usage, TR_RESERVED_BYTES) + tr_vmm_free_bytes(&heap->vmm);
        heap->ceiling_due = heap->vmm.calls.map + MAPPINGS_BETWEEN_MEASURES;
    }
}

void tr_pages_account(tr_heap *heap, const tr_lane *lane, bool small, tr_range range, bool added) {
    assert(added || lane->zone->reserved_bytes >= tr_range_bytes(range));
    uint64_t size_bytes = tr_range_bytes(range);
    if (added) {
        tr_usage_add(&heap->usage, TR_PAGES, small, 1);
        tr_usage_add(&heap->usage, TR_RESERVED_BYTES, small, size_bytes);
        heap->usage.all_time_peak_reserved_bytes =
            tr_max(heap->usage.all_time_peak_reserved_bytes,
                   tr_usage_now(&heap->usage, TR_RESERVED_BYTES));
    } else {
        tr_usage_remove(&heap->usage, TR_PAGES, small, 1);
        tr_usage_remove(&heap->usage, TR_RESERVED_BYTES, small, size_bytes);
    }
    lane->zone->reserved_bytes += added ? size_bytes : -size_bytes;
    heap->listen(heap, (treering_event){.kind = added ? TREERING_EVENT_MAP : TREERING_EVENT_UNMAP,
                                        .address = range.start,
                                        .size_bytes = size_bytes,
                                        .stream = lane->stream->handle,
                                        .pool = lane->zone->pool});
}

static void account_pages(tr_heap *heap, const tr_lane *lane, bool small, const tr_extent *extent,
                          bool added) {
    for (tr_range page = {.end = extent->address}; page.end < tr_extent_end(extent);) {
        page = (tr_range){page.end, tr_page_end(tr_page_at(extent->region, page.end))};
        tr_pages_account(heap, lane, small, page, added);
    }
}

treering_status tr_pages_add(tr_heap *heap, tr_lane *lane, bool small, tr_spot spot, bool exact,
                             tr_extent **joined) {
    tr_facts facts = tr_heap_facts(heap);
    tr_growth growth = tr_policy_growth(&heap->policy, &facts, small, spot.missing_bytes, exact);
    if (spot.gap) {
        growth.size_bytes = tr_min(growth.size_bytes, tr_gap_room_bytes(spot.gap));
    }
    /* A few pages are cheaper to roll back than to ask about. */
    bool many = growth.size_bytes > 4 * growth.page_bytes;
    tr_extent *extent = NULL;
    treering_status status;
    if ((status = many ? tr_pages_check_room(heap, growth.size_bytes)
                       : tr_pages_check_limit(heap, growth.size_bytes)) ||
        (status = tr_arena_grow(&lane->arenas[small], spot.gap, &growth, &extent))) {
        return status;
    }
    account_pages(heap, lane, small, extent, true);
    tr_policy_note_growth(&heap->policy, small, tr_usage_now(&heap->usage, TR_RESERVED_BYTES));
    *joined = tr_heap_list_free(heap, lane, small, extent);
    return TREERING_OK;
}

treering_status tr_pages_grow(tr_heap *heap, tr_lane *lane, uint64_t size_bytes, bool exact,
                              tr_extent **fit) {
    bool small = tr_is_small(size_bytes);
    tr_spot spot = tr_arena_find_spot(&lane->arenas[small], &lane->free[small], size_bytes);
    return tr_pages_add(heap, lane, small, spot, exact, fit);
}

static bool can_guard(const tr_heap *heap, const tr_region *region, tr_range gap) {
    return !(heap->flags & TREERING_NO_STITCHING) &&
           tr_guard_bytes(region, gap.start) <= tr_range_bytes(gap);
}

/* The gap behind borrowed pages is their lender's, and so is a page that is put there. */
static treering_status fill_start_of(tr_heap *heap, const tr_zone *zone, tr_extent *gap, bool exact,
                                     tr_extent **joined) {
    tr_lane *lane = zone->lanes;
    while (gap->index != &lane->arenas[false].gaps && gap->index != &lane->arenas[true].gaps) {
        lane = lane->next;
    }
    bool small = gap->index == &lane->arenas[true].gaps;
    return tr_pages_add(heap, lane, small, (tr_spot){gap, 1}, exact, joined);
}

treering_status tr_pages_cover_end(tr_heap *heap, tr_lane *lane, tr_extent **fit,
                                   uint64_t size_bytes, bool exact) {
    uint64_t address = (*fit)->address;
    tr_extent *gap = tr_exposing_gap(*fit, address + size_bytes);
    if (!gap) {
        return TREERING_OK;
    }
    bool small = (*fit)->index == &lane->free[true];
    tr_facts facts = tr_heap_facts(heap);
    tr_cover cover = exact ? TR_COVER_GUARD : tr_policy_cover(&heap->policy, &facts, small);
    if ((cover == TR_COVER_GUARD || !tr_gap_room_bytes(gap)) &&
        can_guard(heap, gap->region, (tr_range){gap->address, tr_extent_end(gap)})) {
        return tr_guard_add(gap);
    }
    tr_extent *joined = NULL;
    treering_status status = TREERING_OK;
    if (tr_gap_room_bytes(gap)) {
        status = fill_start_of(heap, lane->zone, gap, cover != TR_COVER_USUAL_PAGE, &joined);
    }
    if (joined && joined->address == address) {
        *fit = joined;
    }
    return exact && status == TREERING_OUT_OF_MEMORY ? TREERING_OK : status;
}

bool tr_pages_any_free(const tr_lane *lanes) {
    for (const tr_lane *lane = lanes; lane; lane = lane->next) {
        for (int small = 0; small <= 1; small++) {
            for (const tr_extent *extent =
                     tr_index_from_size(&lane->free[small], TR_LEAST_PAGE_BYTES);
                 extent; extent = tr_index_next_up(extent)) {
                if (tr_releasable_bytes(extent)) {
                    return true;
                }
            }
        }
    }
    return false;
}

typedef struct release {
    tr_heap *heap;
    uint64_t quiet_epoch;
    bool exact;
} release;

static tr_range pages_to_release(const release *job, const tr_extent *extent) {
    tr_range whole = tr_inner_pages(extent);
    if (extent->epoch > job->quiet_epoch || !tr_range_bytes(whole)) {
        return (tr_range){0};
    }
    if (!job->exact && tr_covers_a_block(extent, whole.start, job->quiet_epoch) &&
        !can_guard(job->heap, extent->region, whole)) {
        whole.start = tr_page_end(tr_page_at(extent->region, whole.start));
    }
    return whole;
}

static void mark_leaving(const tr_region *region, tr_range whole) {
    for (tr_page *page; whole.start < whole.end; whole.start = tr_page_end(page)) {
        page = tr_page_at(region, whole.start);
        page->leaving = true;
    }
}

/* Unlists the whole pages, and chains them through `next`. */
static tr_extent *collect(const release *job, tr_free_index *index) {
    tr_heap *heap = job->heap;
    tr_extent *chain = NULL;
    tr_extent *extent = tr_index_from_size(index, heap->vmm.granule_bytes);
    for (tr_extent *next; extent && tr_slab_reserve(&heap->records, 2); extent = next) {
        next = tr_index_next_up(extent);
        tr_range whole = pages_to_release(job, extent);
        if (tr_range_bytes(whole)) {
            mark_leaving(extent->region, whole);
            tr_extent *taken =
                tr_extent_take_range(&heap->records, extent, whole.start, tr_range_bytes(whole));
            taken->next = chain;
            chain = taken;
        }
    }
    return chain;
}

/* Addresses that a graph may still write to stay with their stream, even without pages. */
static tr_arena *heir_of_addresses(const tr_heap *heap, tr_lane *lane, bool small,
                                   const tr_extent *extent) {
    return tr_graphs_baked_in(heap) ? &lane->arenas[small] : extent->region->arena;
}

static void release_extent(const release *job, tr_lane *lane, bool small, tr_extent *extent) {
    tr_heap *heap = job->heap;
    uint64_t address = extent->address;
    bool exposes = tr_covers_a_block(extent, address, job->quiet_epoch);
    if (extent->after && extent->after->state == TR_EXTENT_GUARD) {
        tr_guard_remove(extent->after);
    }
    account_pages(heap, lane, small, extent, false);

    tr_extent *gap = tr_arena_shrink(heir_of_addresses(heap, lane, small, extent), extent);
    if (exposes && gap->address == address &&
        can_guard(heap, gap->region, (tr_range){address, tr_extent_end(gap)})) {
        (void)tr_guard_add(gap); /* Giving memory back cannot fail. */
    }
}

void tr_pages_release_quiet(tr_heap *heap, tr_zone *zone, bool exact) {
    release job = {heap, tr_streams_quiet_epoch(&heap->streams, NULL), exact};
    for (tr_lane *lane = zone->lanes; lane; lane = lane->next) {
        for (int small = 0; small <= 1; small++) {
            tr_extent *leaving = collect(&job, &lane->free[small]);
            if (leaving) {
                tr_views_drop_leaving_pages(&heap->views);
            }
            for (tr_extent *next; leaving; leaving = next) {
                next = leaving->next;
                release_extent(&job, lane, small, leaving);
            }
        }
    }
    tr_views_evict_idle(&heap->views, job.quiet_epoch, tr_graphs_baked_in(heap), true);
}
