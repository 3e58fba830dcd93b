#include "placement.h"

#include "borrow.h"
#include "graphs.h"
#include "pages.h"
#include "private_pool.h"
#include "stitch.h"
#include "trim.h"
#include "windows.h"

/* Short of running out of memory, a search looks at no more free extents than this. */
enum { MOST_EXTENTS_TRIED = 128 };

static tr_free_index *own_index(const tr_want *want) {
    return &want->lane->free[want->small];
}

static tr_extent *own_fit(const tr_want *want) {
    return tr_index_search(own_index(want), want->size_bytes,
                           want->tight ? SIZE_MAX : MOST_EXTENTS_TRIED);
}

static tr_site site_for(const tr_want *want) {
    return tr_arena_find_site(&want->lane->arenas[want->small], own_index(want), want->size_bytes);
}

/* Among streams that are busy at once, a lender soon misses its pages and has to grow around the
 * hole that they left. So with room to spare, pages move only between streams that take turns. */
static tr_loan loan_for(const tr_want *want, const tr_facts *facts) {
    return (tr_loan){.heap = want->heap,
                     .lane = want->lane,
                     .small = want->small,
                     .any_lane = want->tight ||
                                 facts->reserved_bytes + want->size_bytes > facts->ceiling_bytes ||
                                 tr_others_are_idle(want->heap, want->lane),
                     .either_kind = want->tight ||
                                    tr_policy_mixes_kinds(&want->heap->policy, facts, want->small),
                     .thorough = want->tight};
}

static bool may_stitch(const tr_want *want) {
    return !want->small && !want->lane->pool && !(want->heap->flags & TREERING_NO_STITCHING);
}

static treering_status cover_end(const tr_want *want, tr_extent **fit) {
    tr_scope scope;
    treering_status status = tr_scope_enter(&scope, &want->heap->vmm.context);
    if (!status) {
        status = tr_pages_cover_end(want->heap, want->lane, fit, want->size_bytes, want->tight);
        tr_scope_leave(&scope);
    }
    return status;
}

static treering_status cut(tr_want *want, tr_extent *fit) {
    treering_status status = TREERING_OK;
    if (tr_is_exposed(fit, fit->address + want->size_bytes) && (status = cover_end(want, &fit))) {
        return status;
    }
    if (!tr_slab_reserve(&want->heap->records, 1)) {
        return TR_NO_HOST_MEMORY();
    }
    want->block = tr_heap_cut(want->heap, want->lane, fit->index == &want->lane->free[true], fit,
                              tr_pool_cut_bytes(want->lane->pool, fit, want->size_bytes));
    tr_heap_count_placement(want->heap, want->block, want->size_bytes);
    return TREERING_OK;
}

static treering_status reuse_other_pages(tr_want *want, const tr_facts *facts) {
    tr_loan loan = loan_for(want, facts);
    tr_extent *fit = tr_recall(&loan) ? own_fit(want) : NULL;
    if (fit) {
        return cut(want, fit);
    }
    if (may_stitch(want) &&
        (want->block = tr_find_window(want->heap, want->lane, want->size_bytes))) {
        return TREERING_OK;
    }
    tr_miss miss = {want->small, want->size_bytes, site_for(want).missing_bytes, own_index(want)};
    want->grows = !want->tight && tr_policy_chooses_growth(&want->heap->policy, facts, &miss);
    if (!want->grows && (want->tight || !may_stitch(want) || tr_policy_borrows_all(facts, &miss))) {
        fit = tr_borrow_fit(&loan, want->size_bytes);
    }
    return fit ? cut(want, fit) : TREERING_OK;
}

treering_status tr_place_as_it_is(tr_want *want) {
    tr_extent *fit = own_fit(want);
    if (fit && tr_pool_accepts(want->lane->pool, fit, want->size_bytes)) {
        return cut(want, fit);
    }
    tr_facts facts = tr_heap_facts(want->heap);
    tr_policy_note_miss(&want->heap->policy, &facts, want->small, want->size_bytes);
    return want->lane->pool ? TREERING_OK : reuse_other_pages(want, &facts);
}

static treering_status grow(tr_want *want, tr_site site) {
    tr_extent *fit = NULL;
    treering_status status =
        tr_pages_add(want->heap, want->lane, want->small, site, want->tight, &fit);
    assert(status || fit->size_bytes >= want->size_bytes);
    return status ? status : cut(want, fit);
}

/* Pages that were made while there was room can be too coarse once there is none. A graph
 * may still use free ones, though, and PyTorch would not release them here. */
static void replace_coarse_pages(const tr_want *want, const tr_facts *facts) {
    uint64_t lost_bytes = want->heap->views.wasted_bytes;
    uint64_t page_bytes = 0;
    const tr_extent *extent = tr_index_largest(own_index(want));
    for (int left = MOST_EXTENTS_TRIED; extent && left;
         extent = tr_index_next_down(extent), left--) {
        tr_range whole = tr_inner_pages(extent);
        lost_bytes += extent->size_bytes - tr_range_bytes(whole);
        for (const tr_page *page; whole.start < whole.end; whole.start = tr_page_end(page)) {
            page = tr_page_at(extent->region, whole.start);
            page_bytes = tr_max(page_bytes, page->size_bytes);
        }
    }
    if (!tr_graphs_baked_in(want->heap) &&
        tr_policy_wants_finer_pages(&want->heap->policy, facts, lost_bytes, page_bytes)) {
        tr_trim_heap(want->heap);
    }
}

/* Each turn brings more free pages, other lanes' first and then new ones, until they suffice. */
static treering_status stitch_or_grow(tr_want *want) {
    tr_heap *heap = want->heap;
    tr_lane *lane = want->lane;
    tr_facts facts = tr_heap_facts(heap);
    replace_coarse_pages(want, &facts);
    tr_loan loan = loan_for(want, &facts);
    do {
        tr_stitch_plan plan = tr_plan_stitch(heap, lane, want->size_bytes, want->tight);
        if (plan.size_bytes >= want->size_bytes) {
            return tr_stitch(heap, lane, &plan, want->size_bytes, &want->block);
        }
        uint64_t missing_bytes = want->size_bytes - plan.size_bytes;
        if (!tr_borrow_pages(&loan, missing_bytes)) {
            tr_site site = site_for(want);
            if (site.missing_bytes <= tr_round_up(missing_bytes, facts.granule_bytes)) {
                return grow(want, site);
            }
            tr_extent *joined = NULL;
            site = tr_arena_find_site(&lane->arenas[false], NULL, missing_bytes);
            treering_status status = tr_pages_add(heap, lane, false, site, want->tight, &joined);
            if (status) {
                return status;
            }
        }
        tr_extent *fit = own_fit(want);
        if (fit) {
            return cut(want, fit);
        }
    } while (!(want->block = tr_find_window(heap, lane, want->size_bytes)));
    return TREERING_OK;
}

treering_status tr_place_with_driver(tr_want *want) {
    if (tr_pool_is_backed(want->lane->pool)) {
        tr_extent *fit = NULL;
        treering_status status =
            tr_pool_add_segment(want->lane, want->size_bytes, want->tight, &fit);
        return status ? status : cut(want, fit);
    }
    return want->grows || !may_stitch(want) ? grow(want, site_for(want)) : stitch_or_grow(want);
}

treering_status tr_place_among_other_kind(tr_want *want) {
    tr_extent *fit = tr_index_search(&want->lane->free[!want->small], want->size_bytes, SIZE_MAX);
    return fit && !want->lane->pool ? cut(want, fit) : TREERING_OUT_OF_MEMORY;
}
