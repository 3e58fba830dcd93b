/* An allocator's life, its devices, and the calls that concern a device as a whole. */
#include "allocator.h"

#include "graphs.h"
#include "host.h"
#include "trim.h"

treering_status treering_create(unsigned flags, treering_allocator **allocator) {
    if (!allocator) {
        return TR_NULL_ARGUMENT();
    }
    *allocator = NULL;
    if (flags &
        ~(unsigned)(TREERING_NO_STITCHING | TREERING_NO_SHARED_PAGES | TREERING_SHARED_PAGES)) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "0x%x holds an unknown flag", flags);
    }
    if (!(*allocator = tr_host_alloc(sizeof **allocator))) {
        return TR_NO_HOST_MEMORY();
    }
    (*allocator)->flags = flags;
    for (int ordinal = 0; ordinal < TREERING_MAX_DEVICES; ordinal++) {
        (*allocator)->limits[ordinal] = SIZE_MAX;
    }
    return TREERING_OK;
}

static void close_device(tr_device *device) {
    tr_heap_close(&device->heap);
    tr_host_free(device, sizeof *device);
}

void treering_destroy(treering_allocator *allocator) {
    if (!allocator) {
        return;
    }
    allocator->observer_count = 0;
    for (uint64_t rest = allocator->open_devices; rest; rest &= rest - 1) {
        tr_device *device = allocator->devices[tr_lowest_bit(rest)];
        if (device->book->process_token == tr_process_token) {
            close_device(device);
        }
    }
    tr_ledger_clear(&allocator->ledger);
    tr_host_free(allocator, sizeof *allocator);
}

static treering_status add_device(treering_allocator *allocator, int ordinal) {
    tr_device *device = tr_host_alloc(sizeof *device);
    if (!device) {
        return TR_NO_HOST_MEMORY();
    }
    device->allocator = allocator;
    device->heap.listen = tr_announce;
    device->heap.vmm.unmap_holds = &allocator->unmap_holds[ordinal];
    device->heap.vmm.generation = &allocator->ledger.generation;
    treering_status status;
    if ((status =
             tr_heap_open(&device->heap, ordinal, allocator->flags, allocator->capture_counts)) ||
        (status = tr_ledger_book(&allocator->ledger, ordinal, &device->book))) {
        close_device(device);
        return status;
    }
    device->heap.vmm.door = device->heap.streams.door = &device->book->door;
    tr_lock_acquire(&allocator->lock);
    device->heap.limit_bytes = allocator->limits[ordinal];
    allocator->devices[ordinal] = device;
    allocator->open_devices |= UINT64_C(1) << ordinal;
    tr_lock_release(&allocator->lock);
    return TREERING_OK;
}

static treering_status check_target(const treering_allocator *allocator, int ordinal) {
    if (!allocator) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT, "the allocator is NULL");
    }
    return tr_is_device(ordinal) ? TREERING_OK : tr_bad_device(ordinal);
}

treering_status tr_device_open(treering_allocator *allocator, int ordinal, tr_device **device) {
    treering_status status = check_target(allocator, ordinal);
    if (status) {
        return status;
    }
    tr_lock_acquire(&allocator->opening[ordinal]);
    status = allocator->devices[ordinal] ? TREERING_OK : add_device(allocator, ordinal);
    tr_lock_release(&allocator->opening[ordinal]);
    *device = allocator->devices[ordinal];
    return status;
}

treering_status tr_device_enter_if_open(treering_allocator *allocator, int ordinal,
                                        tr_device **device) {
    *device = NULL;
    treering_status status = check_target(allocator, ordinal);
    if (status || !allocator->devices[ordinal]) {
        return status;
    }
    return tr_device_enter(allocator, ordinal, device);
}

treering_status tr_device_visit_if_open(treering_allocator *allocator, int ordinal,
                                        tr_device **device, tr_lock **visit) {
    treering_status status = check_target(allocator, ordinal);
    *device = status ? NULL : allocator->devices[ordinal];
    if (*device && !(*visit = tr_book_visit((*device)->book))) {
        return tr_forked();
    }
    return status;
}

treering_status treering_probe(treering_allocator *allocator, int ordinal) {
    tr_device *device = NULL;
    treering_status status = tr_device_enter(allocator, ordinal, &device);
    if (!status) {
        tr_device_leave(device);
    }
    return status;
}

treering_status treering_trim(treering_allocator *allocator, int ordinal) {
    tr_device *device = NULL;
    treering_status status = tr_device_enter_if_open(allocator, ordinal, &device);
    if (status || !device) {
        return status;
    }
    status = tr_trim(&device->heap);
    tr_announce(&device->heap, (treering_event){.kind = TREERING_EVENT_TRIM});
    tr_device_leave(device);
    return status;
}

treering_status treering_set_limit(treering_allocator *allocator, int ordinal, size_t limit_bytes) {
    treering_status status = check_target(allocator, ordinal);
    if (status) {
        return status;
    }
    tr_lock_acquire(&allocator->lock);
    allocator->limits[ordinal] = limit_bytes;
    tr_device *device = allocator->devices[ordinal];
    tr_lock *visit = device ? tr_book_visit(device->book) : NULL;
    if (visit) {
        device->heap.limit_bytes = limit_bytes;
        tr_lock_release(visit);
    }
    tr_lock_release(&allocator->lock);
    return TREERING_OK;
}

treering_status treering_enable_peer_access(treering_allocator *allocator, int ordinal, int peer) {
    tr_device *device = NULL;
    treering_status status;
    if ((status = check_target(allocator, peer)) ||
        (status = tr_device_enter(allocator, ordinal, &device))) {
        return status;
    }
    status = tr_heap_enable_peer(&device->heap, peer);
    tr_device_leave(device);
    return status;
}

static treering_status count_capture(treering_allocator *allocator, int ordinal, bool begins) {
    treering_status status = check_target(allocator, ordinal);
    if (status) {
        return status;
    }
    tr_lock_acquire(&allocator->lock);
    if (begins) {
        allocator->capture_counts[ordinal]++;
    } else if (allocator->capture_counts[ordinal] > 0) {
        allocator->capture_counts[ordinal]--;
        allocator->unmap_holds[ordinal]--;
    } else {
        status = TR_FAIL(TREERING_INVALID_ARGUMENT, "no capture has begun on device %d", ordinal);
    }
    tr_lock_release(&allocator->lock);
    return status;
}

/* Whether a call that began before the device's capture was counted may still disturb it. Any heap
 * can follow the device's streams, and its own heap can also free memory, which synchronises. */
static bool may_disturb_capture(tr_device *device, int ordinal) {
    tr_lock *visit = tr_book_visit(device->book);
    if (!visit) {
        return false;
    }
    const tr_stream_home *home = device->heap.streams.entered_home;
    bool disturbs = visit == &device->book->door && (device->heap.vmm.context.ordinal == ordinal ||
                                                     (home && home->context.ordinal == ordinal));
    tr_lock_release(visit);
    return disturbs;
}

static void wait_until_undisturbed(treering_allocator *allocator, int ordinal) {
    for (uint64_t rest = allocator->open_devices; rest; rest &= rest - 1) {
        unsigned pauses = 0;
        while (may_disturb_capture(allocator->devices[tr_lowest_bit(rest)], ordinal)) {
            tr_lock_back_off(&pauses);
        }
    }
}

treering_status treering_capture_begin(treering_allocator *allocator, int ordinal) {
    treering_status status = count_capture(allocator, ordinal, true);
    if (!status) {
        wait_until_undisturbed(allocator, ordinal);
        allocator->unmap_holds[ordinal]++;
        wait_until_undisturbed(allocator, ordinal); /* for a rollback that began in between */
    }
    return status;
}

/* Comes before the capture stops counting, so that there is no moment in which pages could move. */
static void note_capture_end(treering_allocator *allocator, int ordinal) {
    if (check_target(allocator, ordinal) || !allocator->capture_counts[ordinal]) {
        return;
    }
    for (uint64_t rest = allocator->open_devices; rest; rest &= rest - 1) {
        tr_device *device = allocator->devices[tr_lowest_bit(rest)];
        tr_lock *visit = tr_book_visit(device->book);
        if (visit) {
            tr_graphs_note_capture_end(&device->heap, ordinal);
            tr_lock_release(visit);
        }
    }
}

treering_status treering_capture_end(treering_allocator *allocator, int ordinal) {
    note_capture_end(allocator, ordinal);
    treering_status status = count_capture(allocator, ordinal, false);
    for (uint64_t rest = status ? 0 : allocator->open_devices; rest; rest &= rest - 1) {
        tr_device *device = allocator->devices[tr_lowest_bit(rest)];
        tr_lock *visit = tr_book_visit(device->book);
        if (visit) {
            device->heap.capture_ended |= device->heap.streams.homes[ordinal] != NULL;
            tr_lock_release(visit);
        }
    }
    return status;
}

uint32_t treering_tick(treering_allocator *allocator) {
    if (!allocator) {
        return 0;
    }
    tr_lock_acquire(&allocator->lock);
    uint32_t generation = treering_ledger_tick(&allocator->ledger);
    tr_announce_tick(allocator, generation);
    tr_lock_release(&allocator->lock);
    return generation;
}

treering_ledger *treering_allocator_ledger(treering_allocator *allocator) {
    return allocator ? &allocator->ledger : NULL;
}
