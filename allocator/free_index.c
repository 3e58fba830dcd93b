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
    return extent->next ? extent->next : tr_index_from_class(extent->index, extent->size_class + 1);
}

tr_extent *tr_index_largest(const tr_free_index *index) {
    return below_class(index, TR_CLASS_COUNT - 1);
}

tr_extent *tr_index_next_down(const tr_extent *extent) {
    return extent->next ? extent->next : below_class(extent->index, extent->size_class);
}

tr_extent *tr_index_find_surely(const tr_free_index *index, uint64_t size_bytes) {
    tr_extent *fit = tr_index_find(index, size_bytes);
    if (!fit) {
        fit = tr_index_from_size(index, size_bytes);
        while (fit && fit->size_bytes < size_bytes) {
            fit = tr_index_next_up(fit);
        }
    }
    return fit;
}
