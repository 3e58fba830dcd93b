/* Device addresses: reservations, and the mappings inside them.
 *
 * The addresses lie where the host has no memory, so a host access to device memory faults as it
 * does with a GPU, the same run gets the same addresses, and Linux's limit on mappings is no limit
 * here. Freed addresses are the first to be reserved again. */
#ifndef SIM_ADDRESS_SPACE_H
#define SIM_ADDRESS_SPACE_H

#include "device/physical.h"
#include "device/ranges.h"

#define SIM_FIRST_ADDRESS ((uint64_t)0x800000000000)
#define SIM_ADDRESS_LIMIT ((uint64_t)0xA80000000000)

typedef enum { SIM_RESERVED, SIM_ALLOCATED, SIM_OPENED_BY_IPC } sim_origin;

typedef struct {
    uint64_t start, end;
    sim_origin origin;
    sim_ranges mappings;
} sim_reservation;

typedef struct sim_mapping {
    uint64_t start, end;
    sim_reservation *reservation;
    sim_physical *physical;
    struct sim_mapping *next_alias;
    uint32_t readers, writers; /* Bit n: device n. */
    bool watched;              /* Listed among the mappings that may hold bytes. */
} sim_mapping;

static inline bool sim_is_device_address(uint64_t address) {
    return address >= SIM_FIRST_ADDRESS && address < SIM_ADDRESS_LIMIT;
}

/* NULL when there is no room. `hint` is used if it is free. */
sim_reservation *sim_reserve(uint64_t size_bytes, uint64_t alignment_bytes, uint64_t hint,
                             sim_origin origin);
void sim_unreserve(sim_reservation *reservation);
sim_reservation *sim_reservation_at(uint64_t address);

sim_mapping *sim_map(sim_reservation *reservation, uint64_t address, sim_physical *physical);
void sim_unmap(sim_mapping *mapping);
sim_mapping *sim_mapping_at(uint64_t address);

/* Whether queued work will go through this mapping. */
bool sim_mapping_is_busy(const sim_mapping *mapping);
/* The devices whose kernels may read, or write, through it. */
uint32_t sim_mapping_devices(const sim_mapping *mapping, bool writes);

/* Call when `physical` is about to hold bytes, so that sim_discard_range finds it. */
void sim_watch(sim_physical *physical);
/* The first mapping in the range that may hold bytes, or NULL. */
sim_mapping *sim_first_watched(uint64_t start, uint64_t end);
/* sim_physical_discard for device addresses. Its cost does not depend on how many blank mappings
 * the range spans, so it favours no allocator in a benchmark. */
void sim_discard_range(uint64_t start, uint64_t end);

void sim_address_space_reset(void);

#endif
