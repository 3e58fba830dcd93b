/* An allocator joins the two halves: for each device a heap, and that device's book in the ledger.
 * One lock, the book's, covers both, so a request takes just one.
 *
 * A heap keeps that lock while it waits for the GPU, perhaps for a collective that another device's
 * thread has yet to launch. So only work on a device's own memory may enter it; all else visits
 * (lock.h). A visitor may find the heap in the middle of a request. It may use the book, the limit
 * and the running totals, and read the free indexes, the list of pools and the live blocks. */
#ifndef TR_ALLOCATOR_H
#define TR_ALLOCATOR_H

#include "device_ledger.h"
#include "heap.h"

enum { TR_MOST_OBSERVERS = 4 };

typedef struct tr_device {
    tr_book *book;
    treering_allocator *allocator;
    tr_heap heap;
} tr_device;

struct treering_allocator {
    /* The observers change only under `lock` and a visit to every device; either lets one read. */
    size_t observer_count;
    _Atomic uint64_t open_devices;
    tr_device *_Atomic devices[TREERING_MAX_DEVICES];
    treering_ledger ledger;

    /* Guards changes to `devices`, `limits` and `capture_counts`. Its holder may visit devices, but
     * neither enters one nor calls the driver. */
    tr_lock lock;
    tr_lock opening[TREERING_MAX_DEVICES]; /* lets one thread probe a device; taken before `lock` */
    unsigned flags;
    struct {
        treering_observer *observe;
        void *context;
    } observers[TR_MOST_OBSERVERS];
    uint64_t limits[TREERING_MAX_DEVICES];
    _Atomic unsigned capture_counts[TREERING_MAX_DEVICES];
    /* The same, but raised only once a trim that was under way has finished unmapping. */
    _Atomic unsigned unmap_holds[TREERING_MAX_DEVICES];
};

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
    return tr_book_enter((*device)->book) ? TREERING_OK : tr_forked();
}

/* Locks a device only if it is open. Otherwise succeeds with NULL, and leaves CUDA untouched. */
treering_status tr_device_enter_if_open(treering_allocator *allocator, int ordinal,
                                        tr_device **device);

/* Visits a device if it is open. Otherwise succeeds with NULL. */
treering_status tr_device_visit_if_open(treering_allocator *allocator, int ordinal,
                                        tr_device **device, tr_lock **visit);

TR_INLINE void tr_device_leave(tr_device *device) {
    tr_book_leave(device->book);
}

static inline tr_device *tr_device_of(tr_heap *heap) {
    return (tr_device *)((char *)heap - offsetof(tr_device, heap));
}

/* Locks the device that has a live block at the pointer. */
treering_status tr_device_enter_owner(treering_allocator *allocator, const void *pointer,
                                      tr_device **device, tr_entry **entry);

/* Completes an event and shows it to the observers. */
void tr_announce(tr_heap *heap, treering_event event);
void tr_announce_tick(treering_allocator *allocator, uint32_t generation);

/* Books a block that the heap has handed out for the request. The book must have room. */
TR_INLINE void *tr_device_book_block(tr_device *device, const treering_request *request,
                                     tr_extent *block) {
    uint32_t generation =
        atomic_load_explicit(&device->allocator->ledger.generation, memory_order_relaxed);
    tr_book_add(device->book,
                (treering_block){block->pointer, request->size_bytes, generation, request->site},
                block);
    if (TR_UNLIKELY(device->allocator->observer_count)) {
        tr_heap_announce_placement(&device->heap, block);
        tr_announce(&device->heap, (treering_event){.kind = TREERING_EVENT_ALLOC,
                                                    .address = block->pointer,
                                                    .size_bytes = request->size_bytes,
                                                    .stream = block->lane->stream->handle,
                                                    .pool = block->lane->pool,
                                                    .site = request->site});
    }
    return (void *)(uintptr_t)block->pointer;
}

#endif
