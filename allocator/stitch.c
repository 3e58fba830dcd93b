#include "stitch.h"

#include <string.h>

#include "fences.h"
#include "host.h"
#include "tune.h"

/* A search of the cache looks at no more than the largest of the free extents. */
#define MOST_EXTENTS_SURVEYED TUNE(surveyed, 128)

static bool shares_pages(const tr_heap *heap) {
    return !(heap->flags & TREERING_NO_SHARED_PAGES);
}

/* Tells each page whether its first and its last byte are free, and in which extent. */
static void survey_extent(const tr_heap *heap, tr_extent *extent) {
    tr_range range = {extent->address, tr_extent_end(extent)};
    if (!shares_pages(heap)) {
        range = tr_inner_pages(extent);
    }
    for (uint64_t at = range.start; at < range.end;) {
        tr_page *page = tr_page_at(extent->region, at);
        if (page->survey != heap->survey_count) {
            page->survey = heap->survey_count;
            page->free_at_start = page->free_at_end = NULL;
        }
        if (page->address >= range.start) {
            page->free_at_start = extent;
        }
        at = tr_page_end(page);
        if (at <= range.end) {
            page->free_at_end = extent;
        }
    }
}

static tr_extent *free_at_start(const tr_heap *heap, const tr_run *run) {
    return run->first->survey == heap->survey_count ? run->first->free_at_start : NULL;
}

static tr_extent *free_at_end(const tr_heap *heap, const tr_run *run) {
    return run->last->survey == heap->survey_count ? run->last->free_at_end : NULL;
}

/* The part of a free extent that a window may use within a run. */
static tr_range usable(const tr_heap *heap, const tr_extent *extent, const tr_run *run) {
    tr_range range = shares_pages(heap) ? (tr_range){extent->address, tr_extent_end(extent)}
                                        : tr_inner_pages(extent);
    return (tr_range){tr_max(range.start, run->first->address),
                      tr_min(range.end, tr_page_end(run->last))};
}

/* A window begins with the free end of one run, and goes on while the later runs are free. */
static bool window_fits(const tr_heap *heap, const tr_view *view, size_t first,
                        uint64_t size_bytes) {
    const tr_run *run = &view->runs[first];
    const tr_extent *extent = free_at_end(heap, run);
    if (!extent || !free_at_start(heap, run + 1)) {
        return false;
    }
    tr_range range = usable(heap, extent, run);
    uint64_t free_bytes = tr_range_bytes(range);
    while (free_bytes < size_bytes && range.end == tr_page_end(run->last) &&
           ++run < view->runs + view->run_count && (extent = free_at_start(heap, run))) {
        range = usable(heap, extent, run);
        free_bytes += tr_range_bytes(range);
    }
    return free_bytes >= size_bytes;
}

/* Two runs may lie in one extent. Splits keep every surveyed record alive, so seeking from it
 * finds the piece that now holds the address. */
static tr_extent *take_window(tr_heap *heap, tr_lane *lane, tr_view *view, size_t first,
                              uint64_t size_bytes) {
    const tr_run *run = &view->runs[first];
    tr_extent *extent = free_at_end(heap, run);
    uint64_t address = usable(heap, extent, run).start;
    uint64_t pointer = view->address + run->offset_bytes + (address - run->first->address);
    tr_extent *block = NULL;
    for (tr_extent **link = &block;; link = &(*link)->next) {
        uint64_t end = tr_min(address + size_bytes, tr_page_end(run->last));
        size_bytes -= end - address;
        if (!shares_pages(heap)) {
            end = tr_page_end(tr_page_at(run->region, end - 1));
        }
        *link = tr_extent_take_range(&heap->records, tr_extent_seek(extent, address), address,
                                     end - address);
        (*link)->state = TR_EXTENT_PART;
        (*link)->next = NULL;
        if (size_bytes == 0) {
            break;
        }
        extent = free_at_start(heap, ++run);
        address = run->first->address;
    }
    block->lane = lane;
    block->view = view;
    block->pointer = pointer;
    view->block_count++;
    view->last_use = ++heap->views.use_count;
    heap->usage.stitched_allocations++;
    return block;
}

/* Oldest first, so that a new view never changes what an earlier request of the loop gets. */
tr_extent *tr_stitch_cached(tr_heap *heap, tr_lane *lane, uint64_t size_bytes) {
    if (!heap->views.oldest) {
        return NULL;
    }
    heap->survey_count++;
    uint64_t free_bytes = 0;
    tr_extent *extent = tr_index_largest(&lane->free[false]);
    for (uint64_t left = MOST_EXTENTS_SURVEYED; extent && left; left--) {
        survey_extent(heap, extent);
        free_bytes += extent->size_bytes;
        extent = tr_index_next_down(extent);
    }
    for (tr_view *view = heap->views.oldest; view && free_bytes >= size_bytes; view = view->next) {
        for (size_t first = 0; !view->torn && first + 1 < view->run_count &&
                               view->size_bytes - view->runs[first].offset_bytes >= size_bytes;
             first++) {
            if (window_fits(heap, view, first, size_bytes)) {
                return tr_slab_reserve(&heap->records, 2 * view->run_count)
                           ? take_window(heap, lane, view, first, size_bytes)
                           : NULL;
            }
        }
    }
    return NULL;
}

/* A new view is planned from pieces: free extents, cut down to their whole pages. The first piece
 * keeps its partial page at the front, and the last its partial page at the back. */
typedef struct piece {
    tr_extent *extent;
    uint64_t whole_bytes, front_bytes, back_bytes;
} piece;

static piece piece_of(const tr_heap *heap, tr_extent *extent) {
    tr_range whole = tr_inner_pages(extent);
    bool has_partials = shares_pages(heap) && whole.start <= whole.end;
    return (piece){extent, tr_range_bytes(whole), has_partials ? whole.start - extent->address : 0,
                   has_partials ? tr_extent_end(extent) - whole.end : 0};
}

static bool can_end(const piece *last, const piece *first) {
    return last->extent != first->extent &&
           (!first->front_bytes || !last->back_bytes ||
            tr_page_at(first->extent->region, first->extent->address) !=
                tr_page_at(last->extent->region, tr_extent_end(last->extent) - 1));
}

typedef struct plan {
    piece first, last; /* `last` has no extent if the pieces do not suffice */
    size_t middle_count;
    uint64_t size_bytes;
} plan;

static bool is_worth_a_look(const tr_heap *heap, const tr_extent *extent) {
    return extent && extent->size_bytes >= heap->vmm.granule_bytes;
}

/* Takes the largest extents until the rest fits in one, and then the smallest in which it fits.
 * The middle pieces are the first `middle_count` others that have whole pages. */
static plan make_plan(const tr_heap *heap, const tr_lane *lane, uint64_t size_bytes) {
    plan result = {0};
    tr_extent *extent = tr_index_largest(&lane->free[false]);
    for (; is_worth_a_look(heap, extent); extent = tr_index_next_down(extent)) {
        piece next = piece_of(heap, extent);
        if (!result.first.extent) {
            result.size_bytes = next.front_bytes + next.whole_bytes;
            result.first = result.size_bytes ? next : result.first;
            continue;
        }
        uint64_t back_bytes = can_end(&next, &result.first) ? next.back_bytes : 0;
        if (result.size_bytes + next.whole_bytes + back_bytes >= size_bytes) {
            result.last = next;
        } else if (!result.last.extent && next.whole_bytes) {
            result.size_bytes += next.whole_bytes;
            result.middle_count++;
        } else if (result.last.extent && result.size_bytes + extent->size_bytes < size_bytes) {
            break;
        }
    }
    return result;
}

uint64_t tr_stitchable_bytes(const tr_heap *heap, const tr_lane *lane, uint64_t size_bytes) {
    plan planned = make_plan(heap, lane, size_bytes);
    return planned.last.extent ? size_bytes : planned.size_bytes;
}

static tr_run run_over(const tr_extent *extent, uint64_t start, uint64_t end) {
    return (tr_run){tr_page_at(extent->region, start), tr_page_at(extent->region, end - 1),
                    extent->region, 0};
}

static void fill_runs(const tr_heap *heap, const plan *planned, uint64_t size_bytes, tr_run *runs) {
    tr_extent *extent = planned->first.extent;
    tr_range whole = tr_inner_pages(extent);
    *runs++ = run_over(extent, whole.start - planned->first.front_bytes, whole.end);
    for (size_t left = planned->middle_count; left;) {
        extent = tr_index_next_down(extent);
        whole = tr_inner_pages(extent);
        if (tr_range_bytes(whole)) {
            *runs++ = run_over(extent, whole.start, whole.end);
            left--;
        }
    }
    (void)heap;
    whole = tr_inner_pages(planned->last.extent);
    *runs = run_over(planned->last.extent, whole.start,
                     whole.start + (size_bytes - planned->size_bytes));
}

static void evict_surplus(tr_heap *heap) {
    tr_view *view;
    while ((view = tr_views_surplus(&heap->views)) &&
           tr_streams_poll(&heap->streams, NULL, view->epoch) >= view->epoch) {
        tr_views_evict(&heap->views, view);
    }
}

treering_status tr_stitch_new(tr_heap *heap, tr_lane *lane, uint64_t size_bytes,
                              tr_extent **block) {
    plan planned = make_plan(heap, lane, size_bytes);
    assert(planned.last.extent && planned.size_bytes < size_bytes);
    size_t run_count = planned.middle_count + 2;
    tr_run *runs = NULL;
    if (!tr_slab_reserve(&heap->records, 2 * run_count) ||
        !(runs = tr_host_alloc(run_count * sizeof *runs))) {
        return TR_NO_HOST_MEMORY();
    }
    fill_runs(heap, &planned, size_bytes, runs);
    tr_view *view = NULL;
    treering_status status = tr_views_add(&heap->views, runs, run_count, &view);
    tr_host_free(runs, run_count * sizeof *runs);
    if (status) {
        return status;
    }
    heap->survey_count++;
    for (tr_extent *extent = planned.first.extent;; extent = tr_index_next_down(extent)) {
        survey_extent(heap, extent);
        if (extent == planned.last.extent) {
            break;
        }
    }
    *block = take_window(heap, lane, view, 0, size_bytes);
    evict_surplus(heap);
    return TREERING_OK;
}
