/* Disjoint address ranges in a sorted array, each with a value. */
#ifndef SIM_RANGES_H
#define SIM_RANGES_H

#include "device/state.h"

typedef struct {
    uint64_t start, end;
    void *value;
} sim_range;

typedef struct {
    sim_range *items;
    size_t count, capacity;
} sim_ranges;

/* The index of the first range that ends after `address`; `count` when there is none. */
size_t sim_ranges_from(const sim_ranges *ranges, uint64_t address);

/* The first range that overlaps [start, end), or NULL. Valid until the next change. */
const sim_range *sim_ranges_overlap(const sim_ranges *ranges, uint64_t start, uint64_t end);

void sim_ranges_insert(sim_ranges *ranges, uint64_t start, uint64_t end, void *value);
void sim_ranges_remove(sim_ranges *ranges, uint64_t start);
void sim_ranges_free(sim_ranges *ranges);

#endif
