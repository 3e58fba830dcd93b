#include "allocator.h"

static void show(const treering_allocator *allocator, const treering_event *event) {
    for (size_t i = 0; i < allocator->observer_count; i++) {
        allocator->observers[i].observe(allocator->observers[i].context, event);
    }
}

void tr_announce(tr_heap *heap, treering_event event) {
    const treering_allocator *allocator = tr_device_of(heap)->allocator;
    event.device = heap->vmm.context.ordinal;
    event.generation = allocator->ledger.generation;
    event.allocated_bytes = tr_usage_now(&heap->usage, TR_ALLOCATED_BYTES);
    event.reserved_bytes = tr_usage_now(&heap->usage, TR_RESERVED_BYTES);
    show(allocator, &event);
}

void tr_announce_tick(treering_allocator *allocator, uint32_t generation) {
    show(allocator,
         &(treering_event){.kind = TREERING_EVENT_TICK, .device = -1, .generation = generation});
}

treering_status treering_add_observer(treering_allocator *allocator, treering_observer *observe,
                                      void *context) {
    if (!allocator || !observe) {
        return TR_NULL_ARGUMENT();
    }
    tr_allocator_enter(allocator);
    bool has_room = allocator->observer_count < TR_MOST_OBSERVERS;
    if (has_room) {
        allocator->observers[allocator->observer_count].observe = observe;
        allocator->observers[allocator->observer_count].context = context;
        allocator->observer_count++;
    }
    tr_allocator_leave(allocator);
    return has_room ? TREERING_OK
                    : TR_FAIL(TREERING_INVALID_ARGUMENT, "there are %d observers already",
                              TR_MOST_OBSERVERS);
}

void treering_remove_observer(treering_allocator *allocator, treering_observer *observe,
                              void *context) {
    if (!allocator) {
        return;
    }
    tr_allocator_enter(allocator);
    size_t kept = 0;
    for (size_t i = 0; i < allocator->observer_count; i++) {
        if (allocator->observers[i].observe != observe ||
            allocator->observers[i].context != context) {
            allocator->observers[kept++] = allocator->observers[i];
        }
    }
    allocator->observer_count = kept;
    tr_allocator_leave(allocator);
}
