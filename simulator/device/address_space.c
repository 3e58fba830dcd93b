#include "device/address_space.h"

#include "treering/simulator_host.h"

static sim_ranges reservations;
static sim_ranges watched_mappings;

static uint64_t find_room(uint64_t size_bytes, uint64_t alignment_bytes, uint64_t hint) {
    if (size_bytes > SIM_ADDRESS_LIMIT - SIM_FIRST_ADDRESS || alignment_bytes > SIM_FIRST_ADDRESS) {
        return 0;
    }
    if (sim_is_device_address(hint) && hint % alignment_bytes == 0 &&
        hint + size_bytes <= SIM_ADDRESS_LIMIT &&
        !sim_ranges_overlap(&reservations, hint, hint + size_bytes)) {
        return hint;
    }
    uint64_t start = SIM_FIRST_ADDRESS;
    for (size_t index = 0; index < reservations.count; index++) {
        if (start + size_bytes <= reservations.items[index].start) {
            break;
        }
        start = (reservations.items[index].end + alignment_bytes - 1) & ~(alignment_bytes - 1);
    }
    return start + size_bytes <= SIM_ADDRESS_LIMIT ? start : 0;
}

sim_reservation *sim_reserve(uint64_t size_bytes, uint64_t alignment_bytes, uint64_t hint,
                             sim_origin origin) {
    uint64_t start = find_room(size_bytes, alignment_bytes, hint);
    if (!start) {
        return NULL;
    }
    sim_reservation *reservation = sim_allocate_zeroed(sizeof *reservation);
    *reservation = (sim_reservation){.start = start, .end = start + size_bytes, .origin = origin};
    sim_ranges_insert(&reservations, start, reservation->end, reservation);
    return reservation;
}

void sim_unreserve(sim_reservation *reservation) {
    sim_ranges_remove(&reservations, reservation->start);
    sim_ranges_free(&reservation->mappings);
    free(reservation);
}

static void *value_at(const sim_ranges *ranges, uint64_t address) {
    const sim_range *range = sim_ranges_overlap(ranges, address, address + 1);
    return range ? range->value : NULL;
}

sim_reservation *sim_reservation_at(uint64_t address) {
    return value_at(&reservations, address);
}

sim_mapping *sim_mapping_at(uint64_t address) {
    const sim_reservation *reservation = sim_reservation_at(address);
    return reservation ? value_at(&reservation->mappings, address) : NULL;
}

sim_mapping *sim_map(sim_reservation *reservation, uint64_t address, sim_physical *physical) {
    sim_mapping *mapping = sim_allocate_zeroed(sizeof *mapping);
    *mapping = (sim_mapping){.start = address,
                             .end = address + physical->size_bytes,
                             .reservation = reservation,
                             .physical = physical,
                             .next_alias = physical->mappings};
    physical->mappings = mapping;
    sim_ranges_insert(&reservation->mappings, address, mapping->end, mapping);
    if (!sim_physical_is_blank(physical)) {
        sim_watch(physical);
    }
    return mapping;
}

static void unwatch(sim_mapping *mapping) {
    if (mapping->watched) {
        mapping->watched = false;
        sim_ranges_remove(&watched_mappings, mapping->start);
    }
}

void sim_unmap(sim_mapping *mapping) {
    sim_mapping **link = &mapping->physical->mappings;
    while (*link != mapping) {
        link = &(*link)->next_alias;
    }
    *link = mapping->next_alias;
    unwatch(mapping);
    sim_ranges_remove(&mapping->reservation->mappings, mapping->start);
    sim_physical_collect(mapping->physical);
    free(mapping);
}

bool sim_mapping_is_busy(const sim_mapping *mapping) {
    for (const sim_access *access = mapping->physical->pending; access; access = access->next) {
        if (access->mapping == mapping) {
            return true;
        }
    }
    return false;
}

uint32_t sim_mapping_devices(const sim_mapping *mapping, bool writes) {
    uint32_t devices = writes ? mapping->writers : mapping->readers;
    if (mapping->reservation->origin != SIM_RESERVED) {
        for (int device = 0; device < sim.config.device_count; device++) {
            devices |= (sim.contexts[device].peers >> mapping->physical->device & 1) << device;
        }
    }
    return devices;
}

void sim_watch(sim_physical *physical) {
    for (sim_mapping *mapping = physical->mappings; mapping; mapping = mapping->next_alias) {
        if (!mapping->watched) {
            mapping->watched = true;
            sim_ranges_insert(&watched_mappings, mapping->start, mapping->end, mapping);
        }
    }
}

sim_mapping *sim_first_watched(uint64_t start, uint64_t end) {
    const sim_range *range = sim_ranges_overlap(&watched_mappings, start, end);
    return range ? range->value : NULL;
}

void sim_discard_range(uint64_t start, uint64_t end) {
    for (sim_mapping *mapping; start < end && (mapping = sim_first_watched(start, end));) {
        sim_physical_discard(mapping->physical, sim_max(start, mapping->start) - mapping->start,
                             sim_min(end, mapping->end) - mapping->start);
        if (sim_physical_is_blank(mapping->physical)) {
            unwatch(mapping);
        }
        start = mapping->end;
    }
}

bool treering_sim_locate(uint64_t address, treering_sim_location *location) {
    SIM_LOCKED();
    const sim_mapping *mapping = sim_mapping_at(address);
    if (mapping) {
        *location = (treering_sim_location){
            .physical_address = mapping->physical->identity + (address - mapping->start),
            .contiguous_bytes = mapping->end - address,
            .accessible_devices = sim_mapping_devices(mapping, true),
            .device = mapping->physical->on_host ? TREERING_SIM_HOST : mapping->physical->device,
        };
    }
    return mapping != NULL;
}

void sim_address_space_reset(void) {
    for (size_t outer = 0; outer < reservations.count; outer++) {
        sim_reservation *reservation = reservations.items[outer].value;
        for (size_t inner = 0; inner < reservation->mappings.count; inner++) {
            free(reservation->mappings.items[inner].value);
        }
        sim_ranges_free(&reservation->mappings);
        free(reservation);
    }
    sim_ranges_free(&reservations);
    sim_ranges_free(&watched_mappings);
}
