/* Splitting and coalescing extents. Each split takes a record that the caller has reserved. */
#ifndef TR_CARVE_H
#define TR_CARVE_H

#include "free_index.h"
#include "slab.h"

/* Cuts an unlisted extent after `size_bytes`, and returns the unlisted rest. */
TR_INLINE tr_extent *tr_extent_split(tr_slab *records, tr_extent *extent, uint64_t size_bytes) {
    assert(!extent->index && size_bytes > 0 && size_bytes < extent->size_bytes);
    tr_extent *rest = tr_slab_take(records);
    rest->address = extent->address + size_bytes;
    rest->size_bytes = extent->size_bytes - size_bytes;
    rest->before = extent;
    rest->after = extent->after;
    rest->index = NULL;
    rest->epoch = extent->epoch;
    rest->region = extent->region;
    rest->state = extent->state;
    if (rest->after) {
        rest->after->before = rest;
    }
    extent->after = rest;
    extent->size_bytes = size_bytes;
    return rest;
}

/* Both must be unlisted. The earlier record survives, so a region's first record never changes. */
TR_INLINE void tr_extent_absorb_next(tr_slab *records, tr_extent *extent) {
    tr_extent *next = extent->after;
    assert(!extent->index && !next->index);
    extent->size_bytes += next->size_bytes;
    extent->epoch = tr_max(extent->epoch, next->epoch);
    extent->after = next->after;
    if (extent->after) {
        extent->after->before = extent;
    }
    tr_slab_give(records, next);
}

/* Unlists the first `size_bytes` of a listed extent. */
TR_INLINE void tr_extent_take_front(tr_slab *records, tr_extent *extent, uint64_t size_bytes) {
    tr_free_index *index = extent->index;
    tr_index_remove(extent);
    if (extent->size_bytes > size_bytes) {
        tr_index_insert(index, tr_extent_split(records, extent, size_bytes));
    }
}

/* Unlists and returns any range of a listed extent, with up to two splits. */
static inline tr_extent *tr_extent_take_range(tr_slab *records, tr_extent *extent, uint64_t address,
                                              uint64_t size_bytes) {
    assert(address >= extent->address && address + size_bytes <= tr_extent_end(extent));
    if (address > extent->address) {
        tr_free_index *index = extent->index;
        tr_extent_take_front(records, extent, address - extent->address);
        tr_index_insert(index, extent);
        extent = extent->after;
    }
    tr_extent_take_front(records, extent, size_bytes);
    return extent;
}

/* Lists an extent, joined with those neighbours that the same index lists. */
TR_INLINE tr_extent *tr_extent_list(tr_slab *records, tr_free_index *index, tr_extent *extent) {
    if (extent->after && extent->after->index == index) {
        tr_index_remove(extent->after);
        tr_extent_absorb_next(records, extent);
    }
    if (extent->before && extent->before->index == index) {
        extent = extent->before;
        tr_index_remove(extent);
        tr_extent_absorb_next(records, extent);
    }
    tr_index_insert(index, extent);
    return extent;
}

#endif
