/* For tests of the core's parts without a heap around them: one device's memory calls, and an
 * arena. */
#ifndef TEST_CORE_PARTS_H
#define TEST_CORE_PARTS_H

#include "arena.h"
#include "host.h"
#include "probe.h"
#include "support.h"

#define PAGE (2 * MIB)

static tr_vmm vmm;
static tr_slab records;
static tr_arena arena;

static inline int open_arena(void **state) {
    (void)state;
    start(64 * MIB, 0);
    vmm = (tr_vmm){0};
    OK(tr_vmm_open(&vmm, 0));
    OK(tr_vmm_probe(&vmm));
    records = (tr_slab){.record_bytes = sizeof(tr_extent)};
    assert_true(tr_slab_reserve(&records, 64));
    arena = (tr_arena){.vmm = &vmm, .records = &records};
    return 0;
}

static inline int close_arena(void **state) {
    tr_arena_destroy(&arena);
    tr_slab_destroy(&records);
    tr_vmm_close(&vmm);
    finish(state);
    assert_int_equal(tr_host_bytes(), 0);
    return 0;
}

static inline treering_status try_growing(tr_extent *gap, size_t page_count, tr_extent **extent) {
    return tr_arena_grow(&arena, gap, &(tr_growth){page_count * PAGE, PAGE, 32 * PAGE}, extent);
}

static inline tr_extent *grow(tr_extent *gap, size_t page_count) {
    tr_extent *extent = NULL;
    OK(try_growing(gap, page_count, &extent));
    return extent;
}

/* 0 where nothing is mapped. */
static inline uint64_t physical(uint64_t address) {
    treering_sim_location location;
    return treering_sim_locate(address, &location) ? location.physical_address + 1 : 0;
}

#endif
