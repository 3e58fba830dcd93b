#include "free_index.h"

static tr_extent *below_class(const tr_free_index *index, unsigned size_class) {
    unsigned level = size_class >> TR_CLASS_BITS;
    uint32_t classes = index->used_classes[level] & ~(~0U << (size_class % TR_CLASSES_PER_LEVEL));
    if (!classes) {
        uint64_t levels = index->used_levels & ~(~UINT64_C(0) << level);
        if (!levels) {
            return NULL;
        }
        level = tr_highest_bit(levels);
        classes = index->used_classes[level];
    }
    return index->members[(level << TR_CLASS_BITS) + tr_highest_bit(classes)];
}

tr_extent *tr_index_next_up(const tr_extent *extent) {
    assert(extent->index);
    return extent->next ? extent->next : tr_index_from_class(extent->index, extent->size_class + 1);
}

tr_extent *tr_index_largest(const tr_free_index *index) {
    return below_class(index, TR_CLASS_COUNT - 1);
}

tr_extent *tr_index_next_down(const tr_extent *extent) {
    assert(extent->index);
    return extent->next ? extent->next : below_class(extent->index, extent->size_class);
}

static tr_extent *first_fit(tr_extent *member, uint64_t size_bytes, size_t most_count) {
    while (member && member->size_bytes < size_bytes) {
        member = --most_count ? member->next : NULL;
    }
    return member;
}

tr_extent *tr_index_search(const tr_free_index *index, uint64_t size_bytes, size_t most_count) {
    assert(most_count > 0);
    tr_extent *fit = tr_index_find(index, size_bytes);
    if (!fit) {
        fit = first_fit(index->members[tr_size_class(size_bytes)], size_bytes, most_count);
    }
    return fit ? fit : first_fit(index->members[TR_OPEN_ENDED_CLASS], size_bytes, most_count);
}
