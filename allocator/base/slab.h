/* A supply of equal-sized records. Reserving comes apart from taking, so that an operation can
 * secure all it needs first and then change the heap without a way to fail. */
#ifndef TR_SLAB_H
#define TR_SLAB_H

#include "common.h"

typedef struct tr_slab_link {
    struct tr_slab_link *next;
} tr_slab_link;

typedef struct tr_slab {
    tr_slab_link *spare;
    size_t spare_count;
    size_t record_bytes;
    tr_slab_link *chunks;
} tr_slab;

TR_RARE bool tr_slab_refill(tr_slab *slab, size_t count);
void tr_slab_destroy(tr_slab *slab);

TR_INLINE bool tr_slab_reserve(tr_slab *slab, size_t count) {
    return TR_LIKELY(slab->spare_count >= count) || tr_slab_refill(slab, count);
}

/* The record is not zeroed. */
TR_INLINE void *tr_slab_take(tr_slab *slab) {
    assert(slab->spare_count > 0);
    tr_slab_link *record = slab->spare;
    slab->spare = record->next;
    slab->spare_count--;
    return record;
}

TR_INLINE void tr_slab_give(tr_slab *slab, void *record) {
    assert(record && record != slab->spare);
    tr_slab_link *link = record;
    link->next = slab->spare;
    slab->spare = link;
    slab->spare_count++;
}

#endif
