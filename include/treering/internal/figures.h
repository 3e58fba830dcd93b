/* What a report needs beyond the statistics.
 *
 * Internal: for treering's own libraries. Any release may change it.
 */
#ifndef TREERING_INTERNAL_FIGURES_H
#define TREERING_INTERNAL_FIGURES_H

#include "../inspect.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Restarts the all-time peaks of the statistics, and the ledger's peaks, on every device. */
TREERING_API void treering_restart_all_time_peaks(treering_allocator *allocator);

/* The allocator's memory calls to the driver, on all devices. */
typedef struct treering_driver_calls {
    uint64_t address_reserve, address_free, create, release, map, unmap, set_access;
    uint64_t set_access_handles, unmap_handles; /* these two are charged by the handle */
    uint32_t last_call_generation;
} treering_driver_calls;

TREERING_API void treering_get_driver_calls(treering_allocator *allocator,
                                            treering_driver_calls *calls);

/* Bytes that the process has allocated from jemalloc. False where it does not run on jemalloc. */
TREERING_API bool treering_host_heap_bytes(uint64_t *allocated_bytes);

#ifdef __cplusplus
}
#endif
#endif
