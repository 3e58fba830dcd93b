/* The heap's judgement calls, in one place: how large pages are, and when to grow rather than
 * stitch. They trade memory against driver time, and none can make the heap unsafe. */
#ifndef TR_POLICY_H
#define TR_POLICY_H

#include "heap.h"

/* Small blocks are cut from chunks of this size, which keeps them together. */
#define TR_CHUNK_BYTES (2 * TR_MIB)

typedef struct tr_growth {
    uint64_t size_bytes, page_bytes, region_bytes;
} tr_growth;

tr_growth tr_policy_growth(const tr_heap *heap, const tr_arena *arena, uint64_t least_bytes,
                           bool exact);
/* Whether to add `shortfall_bytes` for a request that free pages could serve. */
bool tr_policy_prefers_growth(tr_heap *heap, uint64_t size_bytes, uint64_t shortfall_bytes);
/* To be asked whenever a large request needs the driver: how much to add beyond the need. */
uint64_t tr_policy_spare_bytes(tr_heap *heap);
/* Whether so much is free or pending that a wait for it is better than going to the driver. */
bool tr_policy_too_much_unused(const tr_heap *heap);
/* Whether the small arena is still so minor that it should keep its free memory, and grow. */
bool tr_policy_spares_small_arena(const tr_heap *heap);

void tr_policy_note_growth(tr_heap *heap);
void tr_policy_note_refusal(tr_heap *heap);
void tr_policy_note_trim(tr_heap *heap);

#endif
