/* Where a new block joins the ledger. */
#ifndef TR_BLOCKS_H
#define TR_BLOCKS_H

#include "observers.h"

/* Enters a block that the heap has handed out for the request in the ledger, which must have room.
 */
TR_INLINE void *tr_device_record_block(tr_device *device, const treering_request *request,
                                       tr_extent *block) {
    uint32_t generation =
        atomic_load_explicit(&device->allocator->ledger.generation, memory_order_relaxed);
    tr_device_ledger_add(
        device->ledger,
        (treering_block){block->pointer, request->size_bytes, generation, request->site}, block);
    if (TR_UNLIKELY(device->allocator->observer_count)) {
        tr_announce_block(device, request, block);
    }
    return (void *)(uintptr_t)block->pointer;
}

#endif
