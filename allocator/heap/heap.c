#include "heap.h"

#include "fences.h"
#include "host.h"
#include "private_pool.h"

static tr_lane **lanes_of(tr_heap *heap, treering_pool *pool) {
    return pool ? &pool->lanes : &heap->lanes;
}

static tr_lane *find_lane(const tr_stream *stream, const treering_pool *pool) {
    if (!pool) {
        return stream->lane;
    }
    tr_lane *lane = pool->lanes;
    while (lane && lane->stream != stream) {
        lane = lane->next;
    }
    return lane;
}

static tr_lane *add_lane(tr_heap *heap, tr_stream *stream, treering_pool *pool) {
    tr_lane *lane = tr_host_alloc(sizeof *lane);
    if (!lane) {
        return NULL;
    }
    lane->stream = stream;
    lane->pool = pool;
    for (int small = 0; small <= 1; small++) {
        lane->arenas[small].vmm = &heap->vmm;
        lane->arenas[small].records = &heap->records;
        lane->arenas[small].pool = pool;
    }
    lane->next = *lanes_of(heap, pool);
    *lanes_of(heap, pool) = lane;
    if (pool) {
        stream->reference_count++;
    } else {
        stream->lane = lane;
    }
    return lane;
}

treering_status tr_heap_check_pool(const tr_heap *heap, const treering_pool *pool) {
    if (pool && pool->heap != heap) {
        return TR_FAIL(TREERING_INVALID_ARGUMENT,
                       "the pool belongs to another device or allocator");
    }
    return TREERING_OK;
}

treering_status tr_heap_lane(tr_heap *heap, const treering_request *request, tr_lane **lane) {
    tr_stream *stream = NULL;
    treering_status status = tr_heap_check_pool(heap, request->pool);
    if (!status) {
        status = tr_streams_get(&heap->streams, request->device, request->stream,
                                request->stream_is_permanent, &stream);
    }
    if (status) {
        return status;
    }
    *lane = find_lane(stream, request->pool);
    if (!*lane && !(*lane = add_lane(heap, stream, request->pool))) {
        return TR_NO_HOST_MEMORY();
    }
    if (!request->pool && stream->kind == TR_STREAM_PERMANENT) {
        heap->recent_lane = *lane;
    }
    return TREERING_OK;
}

static void remove_lane(tr_heap *heap, tr_lane *lane) {
    tr_lane **link = lanes_of(heap, lane->pool);
    while (*link != lane) {
        link = &(*link)->next;
    }
    *link = lane->next;
    if (lane->pool) {
        lane->stream->reference_count--;
    } else {
        lane->stream->lane = NULL;
    }
    tr_host_free(lane, sizeof *lane);
}

void tr_heap_drop_lane(tr_heap *heap, tr_lane *lane) {
    assert(!lane->pool && lane != heap->default_lane);
    tr_scope scope;
    if (!tr_scope_enter(&scope, &heap->vmm.context)) {
        tr_arena_bequeath(&lane->arenas[false], &heap->default_lane->arenas[false]);
        tr_arena_bequeath(&lane->arenas[true], &heap->default_lane->arenas[true]);
        tr_scope_leave(&scope);
        remove_lane(heap, lane);
    }
}

/* A lane may list gaps in another's regions, so every region goes before any lane does. */
void tr_heap_destroy_lanes(tr_heap *heap, treering_pool *pool) {
    for (tr_lane *lane = *lanes_of(heap, pool); lane; lane = lane->next) {
        tr_arena_destroy(&lane->arenas[false]);
        tr_arena_destroy(&lane->arenas[true]);
    }
    while (*lanes_of(heap, pool)) {
        remove_lane(heap, *lanes_of(heap, pool));
    }
}

tr_facts tr_heap_facts(const tr_heap *heap) {
    const tr_meters *meters = heap->usage.meters;
    const tr_meter *allocated = meters[TR_ALLOCATED_BYTES].of;
    const tr_meter *pending = meters[TR_PENDING_BYTES].of;
    return (tr_facts){
        .used_bytes = allocated[TREERING_ALL].current + pending[TREERING_ALL].current,
        .reserved_bytes = meters[TR_RESERVED_BYTES].of[TREERING_ALL].current,
        .small_used_bytes = allocated[TREERING_SMALL].current + pending[TREERING_SMALL].current,
        .small_reserved_bytes = meters[TR_RESERVED_BYTES].of[TREERING_SMALL].current,
        .large_page_count = meters[TR_PAGES].of[TREERING_LARGE].current,
        .clock_bytes = heap->usage.banked_large_bytes + allocated[TREERING_LARGE].added,
        .ceiling_bytes = tr_min(heap->limit_bytes, heap->ceiling_bytes),
        .device_bytes = heap->vmm.device_bytes,
        .granule_bytes = heap->vmm.granule_bytes,
        .address_space_bytes = heap->vmm.address_space_bytes,
        .calls = &heap->vmm.calls};
}

treering_status tr_heap_open(tr_heap *heap, int device, unsigned flags,
                             const _Atomic unsigned *capture_counts) {
    heap->flags = flags;
    heap->records.record_bytes = sizeof(tr_extent);
    heap->uses.record_bytes = sizeof(tr_use);
    heap->views.vmm = &heap->vmm;

    tr_scope scope;
    treering_status status;
    if ((status = tr_vmm_open(&heap->vmm, device)) ||
        (status = tr_scope_enter(&scope, &heap->vmm.context))) {
        return status;
    }
    status = tr_vmm_probe(&heap->vmm);
    tr_vmm_retry_refused(&heap->vmm);
    tr_scope_leave(&scope);
    heap->ceiling_bytes = heap->vmm.device_bytes;
    if (status || (status = tr_streams_open(&heap->streams, device, capture_counts))) {
        return status;
    }
    return tr_heap_lane(heap, &(treering_request){.device = device}, &heap->default_lane);
}

void tr_heap_close(tr_heap *heap) {
    heap->vmm.unmap_holds = NULL; /* there is no later to put anything off to */
    tr_scope scope;
    bool driver_works = heap->vmm.context.handle && !tr_scope_enter(&scope, &heap->vmm.context);
    /* Other devices' streams may be using the memory too. A failure is worth a second try. */
    for (tr_stream *stream = heap->streams.all; stream; stream = stream->next) {
        if (stream->home != heap->streams.own_home) {
            tr_stream_wait(&heap->streams, stream, heap->streams.epoch);
        }
    }
    if (heap->streams.own_home && tr_streams_synchronize(&heap->streams)) {
        tr_streams_synchronize(&heap->streams);
    }
    tr_views_destroy(&heap->views);
    while (heap->pools) {
        tr_pool_destroy(heap->pools);
    }
    tr_heap_destroy_lanes(heap, NULL);
    tr_vmm_retry_refused(&heap->vmm);
    if (driver_works) {
        tr_scope_leave(&scope);
    }
    tr_streams_close(&heap->streams);
    tr_vmm_close(&heap->vmm);
    tr_slab_destroy(&heap->records);
    tr_slab_destroy(&heap->uses);
}

static treering_status grant_lanes(tr_lane *lanes) {
    treering_status status = TREERING_OK;
    for (tr_lane *lane = lanes; lane && !status; lane = lane->next) {
        if (!(status = tr_arena_grant(&lane->arenas[false]))) {
            status = tr_arena_grant(&lane->arenas[true]);
        }
    }
    return status;
}

static treering_status grant_everything(tr_heap *heap) {
    treering_status status = grant_lanes(heap->lanes);
    for (treering_pool *pool = heap->pools; pool && !status; pool = pool->next) {
        status = grant_lanes(pool->lanes);
    }
    return status ? status : tr_views_grant(&heap->views);
}

treering_status tr_heap_enable_peer(tr_heap *heap, int peer) {
    uint64_t peers_before = heap->vmm.peers;
    if (peer == heap->vmm.context.ordinal || (peers_before >> peer & 1)) {
        return TREERING_OK;
    }
    CUdevice peer_device = 0;
    int reachable = 0;
    treering_status status;
    if ((status = tr_find_device(peer, &peer_device)) ||
        (status =
             TR_CALL(cuDeviceCanAccessPeer, &reachable, peer_device, heap->vmm.context.device))) {
        return status;
    }
    if (!reachable) {
        return TR_FAIL(TREERING_UNSUPPORTED, "device %d cannot reach the memory of device %d", peer,
                       heap->vmm.context.ordinal);
    }
    tr_scope scope;
    if ((status = tr_scope_enter(&scope, &heap->vmm.context))) {
        return status;
    }
    heap->vmm.peers |= UINT64_C(1) << peer;
    if ((status = grant_everything(heap))) {
        heap->vmm.peers = peers_before;
    }
    tr_scope_leave(&scope);
    return status;
}
