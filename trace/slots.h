/* Hands out the lowest free slot. A loop then gets the same slots in every turn, so its trace
 * repeats itself and compresses well. All zeros is a set with every slot free. */
#ifndef TREERING_TRACE_SLOTS_H
#define TREERING_TRACE_SLOTS_H

#include <stdint.h>

typedef struct trace_slots {
    uint32_t *returned; /* a binary min-heap */
    uint32_t returned_count;
    uint32_t capacity; /* of the heap; never below first_unused, so giving back cannot fail */
    uint32_t first_unused;
} trace_slots;

/* Returns 0, ENOMEM, or EOVERFLOW when the format has no more slots. */
int trace_slots_take(trace_slots *slots, uint32_t *slot);
void trace_slots_give_back(trace_slots *slots, uint32_t slot);
void trace_slots_clear(trace_slots *slots);

#endif
