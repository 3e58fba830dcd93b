/* Describing a device's memory span by span, with the ledger's facts about each live block. */
#include "devices.h"

typedef struct walker {
    const tr_device *device;
    treering_visitor *visit;
    void *context;
    treering_span previous; /* of size 0 when the next span must start a segment */
} walker;

static treering_span_state live_state(const tr_zone *zone) {
    if (tr_is_on_device(zone)) {
        return TREERING_SPAN_LIVE;
    }
    return zone->paused ? TREERING_SPAN_PAUSED : TREERING_SPAN_SPILLED;
}

static treering_span describe_block(const tr_device *device, const tr_extent *block) {
    treering_span span = {.address = block->pointer,
                          .size_bytes = tr_block_bytes(block->requested_bytes),
                          .stream = block->lane->stream->handle,
                          .pool = block->lane->zone->pool,
                          .tag = block->lane->zone->tag,
                          .state = TREERING_SPAN_PENDING,
                          .small = tr_is_small(block->requested_bytes),
                          .stitched = block->view != NULL};
    if (block->state == TR_EXTENT_LIVE) {
        const tr_entry *entry = tr_device_ledger_find(device->ledger, block->pointer);
        span.state = live_state(block->lane->zone);
        span.requested_bytes = entry->block.size_bytes;
        span.generation = entry->block.generation;
        span.site = entry->block.site;
    }
    return span;
}

static treering_span describe_free(const tr_extent *extent, const tr_lane *lane) {
    return (treering_span){.address = extent->address,
                           .size_bytes = extent->size_bytes,
                           .stream = lane->stream->handle,
                           .pool = lane->zone->pool,
                           .tag = lane->zone->tag,
                           .state = TREERING_SPAN_FREE,
                           .small = extent->index == &lane->free[true]};
}

static void emit(walker *walk, treering_span span) {
    const treering_span *previous = &walk->previous;
    span.starts_segment = !previous->size_bytes ||
                          previous->address + previous->size_bytes != span.address ||
                          previous->stream != span.stream || previous->small != span.small;
    walk->previous = span;
    walk->visit(walk->context, &span);
}

static void emit_block(walker *walk, const tr_extent *block) {
    treering_span span = describe_block(walk->device, block);
    uint64_t occupied_bytes = tr_occupied_bytes(block);
    if (span.stitched) {
        walk->previous.size_bytes = 0;
    }
    emit(walk, span);
    if (occupied_bytes > span.size_bytes) {
        emit(walk, (treering_span){.address = span.address + span.size_bytes,
                                   .size_bytes = occupied_bytes - span.size_bytes,
                                   .stream = span.stream,
                                   .pool = span.pool,
                                   .tag = span.tag,
                                   .state = TREERING_SPAN_FREE,
                                   .small = block->small,
                                   .stitched = span.stitched});
    }
    if (span.stitched) {
        walk->previous.size_bytes = 0;
    }
}

static void walk_arena(walker *walk, const tr_arena *arena, tr_lane *lanes) {
    for (const tr_region *region = arena->regions; region; region = region->next) {
        walk->previous.size_bytes = 0;
        for (const tr_extent *extent = region->first; extent; extent = extent->after) {
            if (!tr_is_on_device(arena->zone)) {
                if (extent->state == TR_EXTENT_LIVE) {
                    walk->previous.size_bytes = 0;
                    emit(walk, describe_block(walk->device, extent));
                }
            } else if (extent->state == TR_EXTENT_FREE) {
                emit(walk, describe_free(extent, tr_lane_listing(lanes, extent)));
            } else if (extent->state == TR_EXTENT_LIVE || extent->state == TR_EXTENT_PENDING) {
                emit_block(walk, extent);
            }
        }
    }
}

static void walk_lanes(walker *walk, tr_lane *lanes) {
    for (const tr_lane *lane = lanes; lane; lane = lane->next) {
        walk_arena(walk, &lane->arenas[false], lanes);
        walk_arena(walk, &lane->arenas[true], lanes);
    }
}

treering_status treering_walk(treering_allocator *allocator, int ordinal, treering_visitor *visit,
                              void *context) {
    if (!visit) {
        return TR_NULL_ARGUMENT();
    }
    tr_device *device = NULL;
    treering_status status = tr_device_enter_if_open(allocator, ordinal, &device);
    if (status || !device) {
        return status;
    }
    const tr_heap *heap = &device->heap;
    walker walk = {.device = device, .visit = visit, .context = context};
    for (const tr_zone *zone = &heap->main; zone; zone = zone->next) {
        walk_lanes(&walk, zone->lanes);
    }
    tr_device_leave(device);
    return TREERING_OK;
}

static tr_entry *entry_containing(const tr_device_ledger *ledger, uint64_t address) {
    tr_entry *entry = tr_device_ledger_next(ledger, NULL);
    while (entry && address - entry->block.address >= tr_block_bytes(entry->block.size_bytes)) {
        entry = tr_device_ledger_next(ledger, entry);
    }
    return entry;
}

static bool describe_container(treering_allocator *allocator, uint64_t address, int *ordinal,
                               treering_span *span) {
    const tr_entry *entry = NULL;
    for (uint64_t rest = allocator->open_devices; rest && !entry; rest &= rest - 1) {
        const tr_device *device = allocator->devices[tr_lowest_bit(rest)];
        tr_lock *peek = tr_device_ledger_peek(device->ledger);
        if (peek) {
            if ((entry = entry_containing(device->ledger, address))) {
                *ordinal = device->heap.vmm.context.ordinal;
                *span = describe_block(device, entry->attachment);
            }
            tr_lock_release(peek);
        }
    }
    return entry != NULL;
}

treering_status treering_find(treering_allocator *allocator, const void *address, int *ordinal,
                              treering_span *span) {
    if (!allocator || !ordinal || !span) {
        return TR_NULL_ARGUMENT();
    }
    tr_device *device = NULL;
    tr_entry *entry = NULL;
    treering_status status = tr_device_enter_owner(allocator, address, &device, &entry);
    if (status) {
        return describe_container(allocator, (uintptr_t)address, ordinal, span) ? TREERING_OK
                                                                                : status;
    }
    *ordinal = device->heap.vmm.context.ordinal;
    *span = describe_block(device, entry->attachment);
    tr_device_leave(device);
    return TREERING_OK;
}
