/* The settings of spilling. Spilled blocks come and go through blocks.c. */
#include <treering/internal/spill_on_demand.h>

#include "devices.h"
#include "spill.h"

treering_status treering_set_spill_limit(treering_allocator *allocator, size_t limit_bytes) {
    if (!allocator) {
        return TR_NULL_ARGUMENT();
    }
    allocator->spill_allowance.limit_bytes = limit_bytes;
    return TREERING_OK;
}

void treering_spill_only_on_demand(treering_allocator *allocator) {
    if (allocator) {
        allocator->spills_on_demand = true;
    }
}

treering_status treering_probe_spill(treering_allocator *allocator, int ordinal) {
    tr_device *device = NULL;
    treering_status status = tr_device_enter(allocator, ordinal, &device);
    if (!status) {
        status = tr_spill_probe(&device->heap);
        tr_device_leave(device);
    }
    return status;
}
