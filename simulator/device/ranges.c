#include "device/ranges.h"

size_t sim_ranges_from(const sim_ranges *ranges, uint64_t address) {
    size_t low = 0;
    size_t high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].end <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

const sim_range *sim_ranges_overlap(const sim_ranges *ranges, uint64_t start, uint64_t end) {
    size_t index = sim_ranges_from(ranges, start);
    return index < ranges->count && ranges->items[index].start < end ? &ranges->items[index] : NULL;
}

void sim_ranges_insert(sim_ranges *ranges, uint64_t start, uint64_t end, void *value) {
    size_t index = sim_ranges_from(ranges, start);
    ranges->items =
        sim_grow(ranges->items, &ranges->capacity, ranges->count + 1, sizeof(sim_range));
    sim_range *place = &ranges->items[index];
    memmove(place + 1, place, (ranges->count++ - index) * sizeof *place);
    *place = (sim_range){start, end, value};
}

void sim_ranges_remove(sim_ranges *ranges, uint64_t start) {
    size_t index = sim_ranges_from(ranges, start);
    sim_range *place = &ranges->items[index];
    memmove(place, place + 1, (--ranges->count - index) * sizeof *place);
}

void sim_ranges_free(sim_ranges *ranges) {
    free(ranges->items);
    *ranges = (sim_ranges){0};
}
