#include "borrow.h"

#include "fences.h"
#include "policy.h"

enum { MOST_FITS_TRIED = 16 };

static bool holds_memory(const tr_lane *lane) {
    return lane->free[0].used_levels || lane->free[1].used_levels;
}

static uint64_t latest_other_free(const tr_heap *heap, const tr_lane *lane) {
    uint64_t epoch = 0;
    for (const tr_lane *other = heap->lanes; other; other = other->next) {
        if (other != lane && holds_memory(other)) {
            epoch = tr_max(epoch, other->epoch);
        }
    }
    return epoch;
}

static uint64_t poll_others(tr_heap *heap, const tr_lane *lane, uint64_t wanted_epoch) {
    uint64_t quiet_epoch = tr_streams_poll(&heap->streams, lane->stream, wanted_epoch);
    for (tr_lane *other = heap->lanes; other; other = other->next) {
        if (other->idle_epoch < other->epoch && other->epoch <= other->stream->finished_epoch) {
            other->idle_epoch = other->epoch;
            heap->listen(heap, (treering_event){.kind = TREERING_EVENT_STREAM_IDLE,
                                                .stream = other->stream->handle});
        }
    }
    return quiet_epoch;
}

static tr_extent *quiet_fit(const tr_free_index *index, uint64_t size_bytes, uint64_t quiet_epoch) {
    tr_extent *extent = tr_index_find(index, size_bytes);
    for (int left = MOST_FITS_TRIED; extent && left; extent = tr_index_next_up(extent), left--) {
        if (extent->size_bytes >= size_bytes && extent->epoch <= quiet_epoch) {
            return extent;
        }
    }
    return NULL;
}

tr_extent *tr_borrow_fit(tr_heap *heap, const tr_lane *lane, bool small, uint64_t size_bytes) {
    tr_extent *best = NULL;
    for (const tr_lane *other = heap->lanes; other; other = other->next) {
        if (other != lane && tr_index_find(&other->free[small], size_bytes)) {
            uint64_t quiet_epoch = poll_others(heap, lane, other->epoch);
            tr_extent *fit = quiet_fit(&other->free[small], size_bytes, quiet_epoch);
            best = fit && tr_fits_better(fit, best) ? fit : best;
        }
    }
    return best;
}

/* Listing an extent elsewhere changes only that index, so the visit of this one stays valid. */
void tr_move_free(tr_heap *heap, tr_lane *from, tr_lane *to, uint64_t quiet_epoch) {
    for (int small = 0; small <= 1; small++) {
        tr_extent *extent = tr_index_largest(&from->free[small]);
        for (tr_extent *next; extent; extent = next) {
            next = tr_index_next_down(extent);
            if (extent->epoch <= quiet_epoch) {
                tr_index_remove(extent);
                tr_heap_list_free(heap, to, small, extent);
            }
        }
    }
}

void tr_borrow_all(tr_heap *heap, tr_lane *lane) {
    if (!heap->lanes->next) {
        return;
    }
    uint64_t quiet_epoch = poll_others(heap, lane, latest_other_free(heap, lane));
    for (tr_lane *other = heap->lanes; other; other = other->next) {
        if (other != lane) {
            tr_move_free(heap, other, lane, quiet_epoch);
        }
    }
}

void tr_borrow_wait(tr_heap *heap, const tr_lane *lane) {
    tr_streams_wait(&heap->streams, lane->stream, latest_other_free(heap, lane));
}

void tr_borrow_from_small(tr_heap *heap, tr_lane *lane, uint64_t least_bytes,
                          bool spare_small_arena) {
    tr_extent *extent = tr_index_from_size(&lane->free[true], least_bytes);
    for (tr_extent *next; extent; extent = next) {
        next = tr_index_next_up(extent);
        if (!(spare_small_arena && extent->region->small)) {
            tr_index_remove(extent);
            tr_heap_list_free(heap, lane, false, extent);
        }
    }
}

tr_extent *tr_take_chunk(tr_heap *heap, tr_lane *lane, tr_extent *extent) {
    extent =
        tr_extent_take_front(&heap->records, extent, tr_min(extent->size_bytes, TR_CHUNK_BYTES));
    return tr_heap_list_free(heap, lane, true, extent);
}

void tr_return_to_small(tr_heap *heap, tr_lane *lane) {
    for (tr_extent *extent = tr_index_largest(&lane->free[false]), *next; extent; extent = next) {
        next = tr_index_next_down(extent);
        if (extent->region->small) {
            tr_index_remove(extent);
            tr_heap_list_free(heap, lane, true, extent);
        }
    }
}

static void bequeath(tr_heap *heap, tr_lane *lane, const tr_stream *heir) {
    if (heir && heir->lane && holds_memory(lane)) {
        tr_move_free(heap, lane, heir->lane, poll_others(heap, heir->lane, lane->epoch));
    }
    if (!holds_memory(lane)) {
        tr_heap_drop_lane(heap, lane);
    }
}

void tr_forget_unused_streams(tr_heap *heap, const tr_stream *keep) {
    for (tr_stream *stream = heap->streams.all, *next; stream; stream = next) {
        next = stream->next;
        if (stream->kind != TR_STREAM_PERMANENT && stream != keep && !stream->reference_count) {
            if (stream->lane) {
                bequeath(heap, stream->lane, keep);
            }
            if (!stream->lane) {
                tr_streams_forget(&heap->streams, stream);
            }
        }
    }
}
