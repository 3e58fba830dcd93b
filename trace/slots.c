#include "slots.h"

#include <errno.h>
#include <stdlib.h>

#include "format.h"

static uint32_t pop_lowest(trace_slots *slots) {
    uint32_t *heap = slots->returned;
    uint32_t lowest = heap[0];
    uint32_t sinking = heap[--slots->returned_count];
    uint32_t index = 0;
    for (uint32_t child = 1; child < slots->returned_count; child = 2 * index + 1) {
        if (child + 1 < slots->returned_count && heap[child + 1] < heap[child]) {
            child++;
        }
        if (sinking <= heap[child]) {
            break;
        }
        heap[index] = heap[child];
        index = child;
    }
    heap[index] = sinking;
    return lowest;
}

int trace_slots_take(trace_slots *slots, uint32_t *slot) {
    if (slots->returned_count) {
        *slot = pop_lowest(slots);
        return 0;
    }
    if (slots->first_unused == TRACE_MAX_SLOTS) {
        return EOVERFLOW;
    }
    if (slots->first_unused == slots->capacity) {
        uint32_t capacity = slots->capacity ? 2 * slots->capacity : 1024;
        uint32_t *larger = realloc(slots->returned, capacity * sizeof *larger);
        if (!larger) {
            return ENOMEM;
        }
        slots->returned = larger;
        slots->capacity = capacity;
    }
    *slot = slots->first_unused++;
    return 0;
}

void trace_slots_give_back(trace_slots *slots, uint32_t slot) {
    uint32_t *heap = slots->returned;
    uint32_t index = slots->returned_count++;
    for (; index && heap[(index - 1) / 2] > slot; index = (index - 1) / 2) {
        heap[index] = heap[(index - 1) / 2];
    }
    heap[index] = slot;
}

void trace_slots_clear(trace_slots *slots) {
    free(slots->returned);
    *slots = (trace_slots){0};
}
