/* The calls on single blocks. Their common case is inlined here from the heap and the ledger. */
#include "blocks.h"

#include "devices.h"
#include "pending.h"

/* Far beyond any device. It keeps all later arithmetic from overflowing. */
#define LARGEST_REQUEST_BYTES (TR_LARGEST_EXTENT_BYTES / 2)

static TR_RARE treering_status refuse_size(size_t size_bytes) {
    if (size_bytes > (size_t)PTRDIFF_MAX) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT,
                       "a size of %zu bytes has overflowed, or is a negative number", size_bytes);
    }
    return TR_FAIL(TREERING_OUT_OF_MEMORY, "no device has room for %zu bytes", size_bytes);
}

static TR_RARE void announce_failure(tr_device *device, const treering_request *request) {
    device->heap.usage.out_of_memory_count++;
    tr_announce(&device->heap, (treering_event){.kind = TREERING_EVENT_OUT_OF_MEMORY,
                                                .size_bytes = request->size_bytes,
                                                .stream = request->stream,
                                                .pool = request->pool,
                                                .site = request->site});
}

treering_status treering_alloc_request(treering_allocator *allocator,
                                       const treering_request *request, void **pointer) {
    if (TR_UNLIKELY(!allocator || !request || !pointer)) {
        return TR_NULL_ARGUMENT();
    }
    *pointer = NULL;
    if (TR_UNLIKELY(request->future)) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT,
                       "the request's field `future` is 0x%x: start a request from all zeros",
                       request->future);
    }
    if (TR_UNLIKELY(request->size_bytes - 1 >= LARGEST_REQUEST_BYTES)) {
        return request->size_bytes ? refuse_size(request->size_bytes) : TREERING_OK;
    }
    tr_device *device = NULL;
    treering_status status = tr_device_enter(allocator, request->device, &device);
    if (TR_UNLIKELY(status)) {
        return status;
    }
    tr_extent *block = NULL;
    if (TR_LIKELY(!(status = tr_device_ledger_reserve(device->ledger, request->site)) &&
                  !(status = tr_heap_alloc(&device->heap, request, &block)))) {
        *pointer = tr_device_record_block(device, request, block);
    } else if (status == TREERING_OUT_OF_MEMORY) {
        announce_failure(device, request);
    }
    tr_device_leave(device);
    return status;
}

treering_status treering_alloc(treering_allocator *allocator, int device, size_t size_bytes,
                               treering_stream stream, void **pointer) {
    treering_request request = {.size_bytes = size_bytes, .stream = stream, .device = device};
    return treering_alloc_request(allocator, &request, pointer);
}

TR_INLINE tr_entry *enter_if_owner(tr_device *device, const void *pointer) {
    if (!tr_device_ledger_enter(device->ledger)) {
        return NULL;
    }
    tr_entry *entry = tr_device_ledger_find(device->ledger, (uintptr_t)pointer);
    if (TR_UNLIKELY(!entry)) {
        tr_device_leave(device);
    }
    return entry;
}

static treering_event event_about(const tr_entry *entry, treering_event_kind kind) {
    const tr_extent *block = entry->attachment;
    return (treering_event){.kind = kind,
                            .address = entry->block.address,
                            .size_bytes = entry->block.size_bytes,
                            .stream = block->lane->stream->handle,
                            .pool = block->lane->zone->pool,
                            .site = entry->block.site};
}

static TR_RARE void announce_free(tr_device *device, const tr_entry *entry) {
    const tr_extent *block = entry->attachment;
    tr_announce(&device->heap, event_about(entry, TREERING_EVENT_FREE));
    if (!block->uses) {
        tr_heap_announce_completion(&device->heap, block);
    }
}

treering_status treering_free(treering_allocator *allocator, void *pointer) {
    if (TR_UNLIKELY(!pointer)) {
        return TREERING_OK;
    }
    if (TR_UNLIKELY(!allocator)) {
        return TR_NULL_ARGUMENT();
    }
    tr_device *device = NULL;
    tr_entry *entry = NULL;
    uint64_t open_devices = allocator->open_devices;
    if (TR_LIKELY(open_devices && !(open_devices & (open_devices - 1)))) {
        device = allocator->devices[tr_lowest_bit(open_devices)];
        entry = enter_if_owner(device, pointer);
    }
    treering_status status;
    if (!entry && (status = tr_device_enter_owner(allocator, pointer, &device, &entry))) {
        /* A forked child drops the blocks that it inherited; they are its parent's to free. */
        return status == TREERING_FORKED ? TREERING_OK : status;
    }
    tr_extent *block = entry->attachment;
    tr_heap_count_free(&device->heap, block);
    if (TR_UNLIKELY(allocator->observer_count)) {
        announce_free(device, entry);
    }
    tr_device_ledger_remove(device->ledger, entry);
    tr_heap_free(&device->heap, block);
    tr_device_leave(device);
    return TREERING_OK;
}

treering_status treering_record_stream(treering_allocator *allocator, void *pointer,
                                       int stream_device, treering_stream stream,
                                       bool stream_is_permanent) {
    if (!tr_is_device(stream_device)) {
        return tr_bad_device(stream_device);
    }
    tr_device *device = NULL;
    tr_entry *entry = NULL;
    treering_status status =
        pointer ? tr_device_enter_owner(allocator, pointer, &device, &entry) : TREERING_OK;
    if (status || !pointer) {
        return status;
    }
    status = tr_record_stream(&device->heap, entry->attachment, stream_device, stream,
                              stream_is_permanent);
    if (!status) {
        treering_event event = event_about(entry, TREERING_EVENT_RECORD_STREAM);
        event.stream = stream;
        tr_announce(&device->heap, event);
    }
    tr_device_leave(device);
    return status;
}
