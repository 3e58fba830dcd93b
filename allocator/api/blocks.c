/* The calls on single blocks. Their common case is inlined here from the heap and the ledger. */
#include "blocks.h"

#include <treering/internal/spill_on_demand.h>

#include "block_events.h"
#include "devices.h"
#include "pending.h"
#include "spill.h"
#include "tags.h"

/* Far beyond any device. It keeps all later arithmetic from overflowing. */
#define LARGEST_REQUEST_BYTES (TR_LARGEST_EXTENT_BYTES / 2)

static TR_RARE treering_status refuse_size(size_t size_bytes) {
    if (size_bytes > (size_t)PTRDIFF_MAX) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT,
                       "a size of %zu bytes has overflowed, or is a negative number", size_bytes);
    }
    return TR_FAIL(TREERING_OUT_OF_MEMORY, "no device has room for %zu bytes", size_bytes);
}

static void announce_failure(tr_device *device, const treering_request *request, treering_tag tag) {
    device->heap.usage.out_of_memory_count++;
    tr_announce(&device->heap, (treering_event){.kind = TREERING_EVENT_OUT_OF_MEMORY,
                                                .size_bytes = request->size_bytes,
                                                .stream = request->stream,
                                                .pool = request->pool,
                                                .site = request->site,
                                                .tag = tag});
}

static bool may_spill(const treering_allocator *allocator, const treering_request *request) {
    return !request->pool && allocator->spill_allowance.limit_bytes > 0;
}

/* Unless the spill fails too, the thread's message stays the device's refusal. */
static treering_status spill(tr_device *device, const treering_request *request, treering_tag tag,
                             void **pointer) {
    tr_message refusal = tr_copy_error();
    tr_extent *block = NULL;
    treering_status status;
    if (!(status = tr_device_ledger_reserve(device->ledger, request->site)) &&
        !(status = tr_spill(&device->heap, request, &block))) {
        *pointer = tr_device_record_block(device, request, block);
        tr_set_error("%s", refusal.text);
    } else if (status == TREERING_OUT_OF_MEMORY || status == TREERING_UNSUPPORTED) {
        tr_message cause = tr_copy_error();
        announce_failure(device, request, tag);
        status = TR_FAIL(TREERING_OUT_OF_MEMORY, "%s; nor can it spill to the host: %s",
                         refusal.text, cause.text);
    }
    return status;
}

static TR_RARE treering_status spill_or_fail(tr_device *device, const treering_request *request,
                                             treering_tag tag, void **pointer) {
    if (!may_spill(device->allocator, request)) {
        announce_failure(device, request, tag);
    } else if (!device->allocator->spills_on_demand) {
        return spill(device, request, tag, pointer);
    }
    return TREERING_OUT_OF_MEMORY;
}

/* Checks a request, and locks its device. False if that ends the call, as for a size of 0. */
TR_INLINE bool begin_request(treering_allocator *allocator, const treering_request *request,
                             void **pointer, tr_device **device, treering_status *status) {
    if (TR_UNLIKELY(!allocator || !request || !pointer)) {
        *status = TR_FAIL(TREERING_INVALID_ARGUMENT, "an argument of the request is NULL");
        return false;
    }
    *pointer = NULL;
    if (TR_UNLIKELY(request->future)) {
        *status = TR_FAIL(TREERING_INVALID_ARGUMENT,
                          "the request's field `future` is 0x%x: start a request from all zeros",
                          request->future);
        return false;
    }
    if (TR_UNLIKELY(request->size_bytes - 1 >= LARGEST_REQUEST_BYTES)) {
        *status = request->size_bytes ? refuse_size(request->size_bytes) : TREERING_OK;
        return false;
    }
    *status = tr_device_enter(allocator, request->device, device);
    return TR_LIKELY(!*status);
}

treering_status treering_alloc_request(treering_allocator *allocator,
                                       const treering_request *request, void **pointer) {
    tr_device *device = NULL;
    treering_status status;
    if (!begin_request(allocator, request, pointer, &device, &status)) {
        return status;
    }
    tr_extent *block = NULL;
    if (TR_LIKELY(!(status = tr_device_ledger_reserve(device->ledger, request->site)) &&
                  !(status = tr_heap_alloc(&device->heap, request, &block)))) {
        *pointer = tr_device_record_block(device, request, block);
    } else if (status == TREERING_OUT_OF_MEMORY) {
        status = spill_or_fail(device, request, TREERING_NO_TAG, pointer);
    }
    tr_device_leave(device);
    return status;
}

treering_status treering_alloc_tagged(treering_allocator *allocator,
                                      const treering_request *request, treering_tag tag,
                                      void **pointer) {
    if (tag == TREERING_NO_TAG) {
        return treering_alloc_request(allocator, request, pointer);
    }
    tr_device *device = NULL;
    treering_status status;
    if (!begin_request(allocator, request, pointer, &device, &status)) {
        return status;
    }
    tr_extent *block = NULL;
    if (!(status = tr_tag_admit(allocator, tag, request->device)) &&
        !(status = tr_device_ledger_reserve(device->ledger, request->site)) &&
        !(status = tr_heap_alloc_tagged(&device->heap, request, tag, &block))) {
        *pointer = tr_device_record_block(device, request, block);
    } else if (status == TREERING_OUT_OF_MEMORY) {
        status = spill_or_fail(device, request, tag, pointer);
    }
    tr_device_leave(device);
    return status;
}

treering_status treering_spill(treering_allocator *allocator, const treering_request *request,
                               void **pointer) {
    tr_device *device = NULL;
    treering_status status;
    if (!begin_request(allocator, request, pointer, &device, &status)) {
        return status;
    }
    status = may_spill(allocator, request) ? spill(device, request, TREERING_NO_TAG, pointer)
                                           : TREERING_OUT_OF_MEMORY;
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
    treering_event event =
        tr_event_in(block->lane, kind, entry->block.address, entry->block.size_bytes);
    event.site = entry->block.site;
    return event;
}

static TR_RARE void free_slowly(tr_device *device, tr_entry *entry) {
    tr_heap *heap = &device->heap;
    tr_extent *block = entry->attachment;
    bool was_spilled = block->lane->zone == &heap->spill;
    tr_heap_count_block(heap, block, false);
    if (device->allocator->observer_count) {
        tr_announce(heap, event_about(entry, TREERING_EVENT_FREE));
        if (!block->uses) {
            tr_heap_announce_completion(heap, block);
        }
    }
    tr_device_ledger_remove(device->ledger, entry);
    tr_heap_free(heap, block);
    if (was_spilled) {
        tr_spill_release_freed(heap, false);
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
    if (TR_UNLIKELY(!block->plain || allocator->observer_count)) {
        free_slowly(device, entry);
        tr_device_leave(device);
        return TREERING_OK;
    }
    tr_heap_count_free(&device->heap, block);
    tr_device_ledger_remove(device->ledger, entry);
    tr_heap_free_plain(&device->heap, block);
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
