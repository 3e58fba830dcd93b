#include "placement.h"

#include "backing.h"
#include "block.h"
#include "borrow.h"
#include "facts.h"
#include "graphs.h"
#include "guards.h"
#include "pages.h"
#include "stitch.h"
#include "trim.h"
#include "windows.h"

/* Short of running out of memory, a search looks at no more free extents than this. */
enum { MOST_EXTENTS_TRIED = 128 };

static tr_free_index *own_index(const tr_placement *place) {
    return &place->lane->free[place->small];
}

static tr_extent *own_fit(const tr_placement *place) {
    return tr_index_search(own_index(place), place->size_bytes,
                           place->tight ? SIZE_MAX : MOST_EXTENTS_TRIED);
}

static tr_spot spot_for(const tr_placement *place) {
    return tr_arena_find_spot(&place->lane->arenas[place->small], own_index(place),
                              place->size_bytes);
}

/* Among streams that are busy at once, a lender soon misses its pages and has to grow around the
 * hole that they left. So with room to spare, pages move only between streams that take turns. */
static tr_loan loan_for(const tr_placement *place, const tr_facts *facts) {
    return (tr_loan){.heap = place->heap,
                     .lane = place->lane,
                     .small = place->small,
                     .any_lane = place->tight ||
                                 facts->reserved_bytes + place->size_bytes > facts->ceiling_bytes ||
                                 tr_others_are_idle(place->heap, place->lane),
                     .either_size = place->tight || tr_policy_mixes_sizes(&place->heap->policy,
                                                                          facts, place->small),
                     .thorough = place->tight};
}

static bool may_stitch(const tr_placement *place) {
    return !place->small && tr_kind_of(place->lane)->moves_pages &&
           !(place->heap->flags & TREERING_NO_STITCHING);
}

static treering_status cover_end(const tr_placement *place, tr_extent **fit) {
    tr_scope scope;
    treering_status status = tr_scope_enter(&scope, &place->heap->vmm.context);
    if (!status) {
        status = tr_pages_cover_end(place->heap, place->lane, fit, place->size_bytes, place->tight);
        tr_scope_leave(&scope);
    }
    return status;
}

static treering_status cut(tr_placement *place, tr_extent *fit) {
    treering_status status = TREERING_OK;
    if (tr_is_exposed(fit, fit->address + place->size_bytes) && (status = cover_end(place, &fit))) {
        return status;
    }
    if (!tr_slab_reserve(&place->heap->records, 1)) {
        return TR_NO_HOST_MEMORY();
    }
    place->block =
        tr_heap_cut(place->heap, place->lane, fit->index == &place->lane->free[true], fit,
                    tr_pool_cut_bytes(place->lane->zone->pool, fit, place->size_bytes));
    tr_heap_count_placement(place->heap, place->block, place->size_bytes);
    return TREERING_OK;
}

static treering_status reuse_other_pages(tr_placement *place, const tr_facts *facts) {
    tr_loan loan = loan_for(place, facts);
    tr_extent *fit = tr_borrow_back(&loan) ? own_fit(place) : NULL;
    if (fit) {
        return cut(place, fit);
    }
    if (may_stitch(place) &&
        (place->block = tr_find_window(place->heap, place->lane, place->size_bytes))) {
        return TREERING_OK;
    }
    tr_miss miss = {place->small, place->size_bytes, spot_for(place).missing_bytes,
                    own_index(place)};
    place->grows = !place->tight && tr_policy_chooses_growth(&place->heap->policy, facts, &miss);
    if (!place->grows &&
        (place->tight || !may_stitch(place) || tr_policy_borrows_all(facts, &miss))) {
        fit = tr_borrow_fit(&loan, place->size_bytes);
    }
    return fit ? cut(place, fit) : TREERING_OK;
}

treering_status tr_place_as_it_is(tr_placement *place) {
    tr_extent *fit = own_fit(place);
    if (fit && tr_pool_accepts(place->lane->zone->pool, fit, place->size_bytes)) {
        return cut(place, fit);
    }
    tr_facts facts = tr_heap_facts(place->heap);
    tr_policy_note_miss(&place->heap->policy, &facts, place->small, place->size_bytes);
    return tr_kind_of(place->lane)->moves_pages ? reuse_other_pages(place, &facts) : TREERING_OK;
}

/* Where the policy would rather not grow, the free pages of other zones count as the lane's own. */
static bool wants_way_made(const tr_placement *place) {
    return place->heap->main.next_tagged && !place->grows && tr_kind_of(place->lane)->moves_pages;
}

static treering_status grow(tr_placement *place) {
    if (wants_way_made(place)) {
        tr_pages_make_way(place->heap, place->lane->zone, spot_for(place).missing_bytes);
    }
    tr_extent *fit = NULL;
    treering_status status =
        tr_kind_of(place->lane)
            ->grow(place->heap, place->lane, place->size_bytes, place->tight, &fit);
    assert(status || fit->size_bytes >= place->size_bytes);
    return status ? status : cut(place, fit);
}

/* Pages that were made while there was room can be too coarse once there is none. A graph
 * may still use free ones, though, and PyTorch would not release them here. */
static void replace_coarse_pages(const tr_placement *place, const tr_facts *facts) {
    uint64_t lost_bytes = place->heap->views.wasted_bytes;
    uint64_t page_bytes = 0;
    const tr_extent *extent = tr_index_largest(own_index(place));
    for (int left = MOST_EXTENTS_TRIED; extent && left;
         extent = tr_index_next_down(extent), left--) {
        tr_range whole = tr_inner_pages(extent);
        lost_bytes += extent->size_bytes - tr_range_bytes(whole);
        for (const tr_page *page; whole.start < whole.end; whole.start = tr_page_end(page)) {
            page = tr_page_at(extent->region, whole.start);
            page_bytes = tr_max(page_bytes, page->size_bytes);
        }
    }
    if (!tr_graphs_baked_in(place->heap) &&
        tr_policy_wants_finer_pages(&place->heap->policy, facts, lost_bytes, page_bytes)) {
        tr_trim_heap(place->heap);
    }
}

/* Each round brings more free pages, other lanes' first and then new ones, until they suffice. */
static treering_status stitch_or_grow(tr_placement *place) {
    tr_heap *heap = place->heap;
    tr_lane *lane = place->lane;
    tr_facts facts = tr_heap_facts(heap);
    replace_coarse_pages(place, &facts);
    tr_loan loan = loan_for(place, &facts);
    do {
        tr_stitch_plan plan = tr_plan_stitch(heap, lane, place->size_bytes, place->tight);
        if (plan.size_bytes >= place->size_bytes) {
            return tr_stitch(heap, lane, &plan, place->size_bytes, &place->block);
        }
        uint64_t missing_bytes = place->size_bytes - plan.size_bytes;
        if (!tr_borrow_pages(&loan, missing_bytes)) {
            tr_spot spot = spot_for(place);
            if (spot.missing_bytes <= tr_round_up(missing_bytes, facts.granule_bytes)) {
                return grow(place);
            }
            if (wants_way_made(place)) {
                tr_pages_make_way(heap, lane->zone, missing_bytes);
            }
            tr_extent *joined = NULL;
            spot = tr_arena_find_spot(&lane->arenas[false], NULL, missing_bytes);
            treering_status status = tr_pages_add(heap, lane, false, spot, place->tight, &joined);
            if (status) {
                return status;
            }
        }
        tr_extent *fit = own_fit(place);
        if (fit) {
            return cut(place, fit);
        }
    } while (!(place->block = tr_find_window(heap, lane, place->size_bytes)));
    return TREERING_OK;
}

treering_status tr_place_with_driver(tr_placement *place) {
    return place->grows || !may_stitch(place) ? grow(place) : stitch_or_grow(place);
}

treering_status tr_place_plainly(tr_placement *place) {
    tr_extent *fit = own_fit(place);
    return fit ? cut(place, fit) : grow(place);
}

treering_status tr_place_among_other_size(tr_placement *place) {
    tr_extent *fit =
        tr_index_search(&place->lane->free[!place->small], place->size_bytes, SIZE_MAX);
    return fit && tr_kind_of(place->lane)->moves_pages ? cut(place, fit) : TREERING_OUT_OF_MEMORY;
}
