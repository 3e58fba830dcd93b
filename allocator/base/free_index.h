/* Free extents by size class, with two levels of bitmaps for a constant-time search.
 *
 * Each power of two is cut into 32 classes. A class finds an extent and does not round it. A search
 * compares the first few members of a class and breaks ties by address, so that its answer depends
 * on what is free rather than on the order of the frees: a loop then repeats its layout, and finds
 * its views again.
 *
 * The extent at the end of a region's pages can be lengthened by new ones, so it is worth more than
 * its size. It has a class above all others, and is cut only when nothing else fits.
 */
#ifndef TR_FREE_INDEX_H
#define TR_FREE_INDEX_H

#include <treering/treering.h>

#include "extent.h"

enum {
    TR_CLASS_BITS = 5,
    TR_CLASSES_PER_LEVEL = 1 << TR_CLASS_BITS,
    TR_LEVEL_COUNT = 36,
    TR_CLASS_COUNT = TR_LEVEL_COUNT * TR_CLASSES_PER_LEVEL,
    TR_OPEN_ENDED_CLASS = TR_CLASS_COUNT - 2,
    TR_MEMBERS_COMPARED = 8
};
#define TR_LARGEST_EXTENT_BYTES ((uint64_t)1 << 48)

typedef struct tr_free_index {
    uint64_t used_levels;
    uint64_t count, total_bytes;
    uint32_t used_classes[TR_LEVEL_COUNT];
    tr_extent *members[TR_CLASS_COUNT];
} tr_free_index;

TR_INLINE unsigned tr_size_class(uint64_t size_bytes) {
    assert(size_bytes <= TR_LARGEST_EXTENT_BYTES);
    uint64_t units = size_bytes / TREERING_ALIGNMENT;
    unsigned shift = tr_highest_bit(units | TR_CLASSES_PER_LEVEL) - TR_CLASS_BITS;
    return (shift << TR_CLASS_BITS) + (unsigned)(units >> shift);
}

TR_INLINE void tr_class_link(tr_free_index *index, tr_extent *extent, unsigned size_class) {
    assert(size_class < TR_CLASS_COUNT);
    unsigned level = size_class >> TR_CLASS_BITS;
    tr_extent *first = index->members[size_class];
    extent->size_class = size_class;
    extent->previous = NULL;
    extent->next = first;
    if (first) {
        first->previous = extent;
    }
    index->members[size_class] = extent;
    index->used_classes[level] |= 1U << (size_class % TR_CLASSES_PER_LEVEL);
    index->used_levels |= UINT64_C(1) << level;
}

TR_INLINE void tr_class_unlink(tr_free_index *index, const tr_extent *extent) {
    assert(extent->previous ? extent->previous->next == extent
                            : index->members[extent->size_class] == extent);
    unsigned size_class = extent->size_class;
    unsigned level = size_class >> TR_CLASS_BITS;
    tr_extent *previous = extent->previous;
    tr_extent *next = extent->next;
    *(previous ? &previous->next : &index->members[size_class]) = next;
    if (next) {
        next->previous = previous;
    } else if (!previous) {
        index->used_classes[level] ^= 1U << (size_class % TR_CLASSES_PER_LEVEL);
        index->used_levels ^= (uint64_t)!index->used_classes[level] << level;
    }
}

TR_INLINE bool tr_is_open_ended(const tr_extent *extent) {
    return extent->after && !extent->after->after && extent->after->state == TR_EXTENT_UNMAPPED;
}

TR_INLINE unsigned tr_class_of(const tr_extent *extent) {
    return tr_is_open_ended(extent) ? TR_OPEN_ENDED_CLASS : tr_size_class(extent->size_bytes);
}

TR_INLINE void tr_index_insert(tr_free_index *index, tr_extent *extent) {
    assert(!extent->index && extent->size_bytes > 0);
    extent->index = index;
    index->count++;
    index->total_bytes += extent->size_bytes;
    tr_class_link(index, extent, tr_class_of(extent));
}

TR_INLINE void tr_index_remove(tr_extent *extent) {
    assert(extent->index && extent->index->total_bytes >= extent->size_bytes);
    tr_free_index *index = extent->index;
    extent->index = NULL;
    index->count--;
    index->total_bytes -= extent->size_bytes;
    tr_class_unlink(index, extent);
}

/* A small change to a large extent mostly leaves it in its class. */
TR_INLINE void tr_index_resize(tr_extent *extent, uint64_t size_bytes) {
    assert(extent->index && size_bytes > 0);
    tr_free_index *index = extent->index;
    index->total_bytes += size_bytes - extent->size_bytes;
    extent->size_bytes = size_bytes;
    unsigned size_class = tr_class_of(extent);
    if (size_class != extent->size_class) {
        tr_class_unlink(index, extent);
        tr_class_link(index, extent, size_class);
    }
}

/* The first member of the smallest used class from this one up. */
TR_INLINE tr_extent *tr_index_from_class(const tr_free_index *index, unsigned size_class) {
    unsigned level = size_class >> TR_CLASS_BITS;
    uint32_t classes = index->used_classes[level] & (~0U << (size_class % TR_CLASSES_PER_LEVEL));
    if (!classes) {
        uint64_t levels = index->used_levels & (~UINT64_C(1) << level);
        if (!levels) {
            return NULL;
        }
        level = tr_lowest_bit(levels);
        classes = index->used_classes[level];
    }
    return index->members[(level << TR_CLASS_BITS) + tr_lowest_bit(classes)];
}

static inline bool tr_fits_better(const tr_extent *extent, const tr_extent *best) {
    return !best || extent->size_bytes < best->size_bytes ||
           (extent->size_bytes == best->size_bytes && extent->address < best->address);
}

TR_INLINE tr_extent *tr_best_member(tr_extent *member, uint64_t size_bytes) {
    tr_extent *best = NULL;
    for (int left = TR_MEMBERS_COMPARED; member && left; member = member->next, left--) {
        if (member->size_bytes >= size_bytes && tr_fits_better(member, best)) {
            best = member;
        }
    }
    return best;
}

/* May overlook a fit deep in the request's own class. */
TR_INLINE tr_extent *tr_index_find(const tr_free_index *index, uint64_t size_bytes) {
    unsigned size_class = tr_size_class(size_bytes);
    tr_extent *first = tr_index_from_class(index, size_class);
    if (!first || (!first->next && first->size_bytes >= size_bytes)) {
        return first;
    }
    tr_extent *best = tr_best_member(first, size_bytes);
    return best ? best : tr_best_member(tr_index_from_class(index, size_class + 1), size_bytes);
}

/* Also looks at up to `most_count` members of the request's own class, if nothing else fits. */
tr_extent *tr_index_search(const tr_free_index *index, uint64_t size_bytes, size_t most_count);

/* These visit classes in order of size, and a class's members in no particular order. */
tr_extent *tr_index_next_up(const tr_extent *extent);
tr_extent *tr_index_largest(const tr_free_index *index);
tr_extent *tr_index_next_down(const tr_extent *extent);

/* Starts an upward visit that includes every extent of at least this size. */
static inline tr_extent *tr_index_from_size(const tr_free_index *index, uint64_t size_bytes) {
    return tr_index_from_class(index, tr_size_class(size_bytes));
}

#endif
