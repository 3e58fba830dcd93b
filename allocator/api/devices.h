/* Opening an allocator's devices, and taking their locks. */
#ifndef TR_DEVICES_H
#define TR_DEVICES_H

#include "allocator.h"

treering_status tr_check_target(const treering_allocator *allocator, int ordinal);
void tr_device_close(tr_device *device);
TR_RARE treering_status tr_device_open(treering_allocator *allocator, int ordinal,
                                       tr_device **device);

/* Locks a device, opening it first if need be. */
TR_INLINE treering_status tr_device_enter(treering_allocator *allocator, int ordinal,
                                          tr_device **device) {
    *device = allocator && tr_is_device(ordinal) ? allocator->devices[ordinal] : NULL;
    treering_status status;
    if (TR_UNLIKELY(!*device) && (status = tr_device_open(allocator, ordinal, device))) {
        return status;
    }
    return tr_device_ledger_enter((*device)->ledger) ? TREERING_OK : tr_forked();
}

/* Locks a device only if it is open. Otherwise succeeds with NULL, and leaves CUDA untouched. */
treering_status tr_device_enter_if_open(treering_allocator *allocator, int ordinal,
                                        tr_device **device);

/* Peeks at a device if it is open. Otherwise succeeds with NULL. */
treering_status tr_device_peek_if_open(treering_allocator *allocator, int ordinal,
                                       tr_device **device, tr_lock **peek);

TR_INLINE void tr_device_leave(tr_device *device) {
    tr_device_ledger_leave(device->ledger);
}

/* Locks the device that has a live block at the pointer. */
treering_status tr_device_enter_owner(treering_allocator *allocator, const void *pointer,
                                      tr_device **device, tr_entry **entry);

#endif
