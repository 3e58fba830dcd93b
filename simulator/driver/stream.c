/* Stream handles: created streams, the legacy default stream and each thread's default stream. */
#include "device/capture.h"
#include "driver/handles.h"

struct CUstream_st {
    sim_slot slot;
    _Atomic uint64_t id;
    sim_queue *queue;
    int priority;
};

static sim_pool streams = {.item_bytes = sizeof(struct CUstream_st)};

static bool is_legacy(CUstream stream) {
    return stream == NULL || stream == CU_STREAM_LEGACY;
}

CUresult sim_resolve_stream(CUstream stream, sim_queue **queue) {
    if (!is_legacy(stream) && stream != CU_STREAM_PER_THREAD) {
        SIM_REQUIRE(sim_pool_find(&streams, stream), CUDA_ERROR_INVALID_HANDLE,
                    "stream %p is unknown, or was destroyed", (void *)stream);
        *queue = stream->queue;
        return CUDA_SUCCESS;
    }
    sim_thread_state *thread = sim_thread();
    SIM_REQUIRE(thread->current, CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
    int device = thread->current->device;
    if (is_legacy(stream)) {
        *queue = sim_legacy_queue(device);
        return CUDA_SUCCESS;
    }
    if (!thread->default_queues[device]) {
        thread->default_queues[device] = sim_queue_create(device, true);
    }
    *queue = thread->default_queues[device];
    return CUDA_SUCCESS;
}

static CUresult create(CUstream *stream, unsigned int flags, int priority) {
    SIM_REQUIRE_POINTER(stream);
    SIM_REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    CUstream created = sim_pool_take(&streams);
    if (!created) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    created->queue = sim_queue_create(sim_current_device(), flags != CU_STREAM_NON_BLOCKING);
    created->id = created->queue->id;
    created->priority = priority;
    sim.counts.live_streams++;
    *stream = created;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    return create(stream, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    return create(stream, flags, priority);
}

CUresult cuStreamDestroy(CUstream stream) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(sim_pool_find(&streams, stream), CUDA_ERROR_INVALID_HANDLE,
                "stream %p is unknown, or was destroyed", (void *)stream);
    if (stream->queue->capture) {
        return sim_capture_break(stream->queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                 "the stream is capturing");
    }
    sim_queue_abandon(stream->queue);
    sim_pool_give(&streams, stream);
    sim.counts.live_streams--;
    return CUDA_SUCCESS;
}

/* The ID without the lock, or 0 if it takes the lock to tell. */
static uint64_t known_id(CUstream stream) {
    if (is_legacy(stream)) {
        CUcontext context = sim_thread()->current;
        return context ? sim_legacy_queue_id(context->device) : 0;
    }
    return sim_pool_find(&streams, stream) ? stream->id : 0;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    uint64_t known = sim_is_ordinary() ? known_id(stream) : 0;
    if (id && known) {
        *id = known;
        return CUDA_SUCCESS;
    }
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(id);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    *id = queue->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(priority);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    CUstream created = sim_pool_find(&streams, stream);
    *priority = created ? created->priority : 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned int *flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(flags);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    *flags = queue->blocking || queue->legacy ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(context);
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    *context = &sim.contexts[queue->device];
    return CUDA_SUCCESS;
}

/* The point that a query or a synchronisation of the stream is about. */
static CUresult find_tail(CUstream stream, sim_mark *tail) {
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    if (queue->capture) {
        return sim_capture_break(queue->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                 "the stream is capturing");
    }
    SIM_TRY(sim_capture_check_legacy_use(queue));
    SIM_TRY(sim_capture_check_unsafe_call());
    if (queue->legacy) {
        sim_queue_order_with_legacy(queue);
    }
    *tail = sim_queue_tail(queue);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    sim_mark tail = {0};
    SIM_TRY(find_tail(stream, &tail));
    return sim_poll(tail);
}

CUresult cuStreamSynchronize(CUstream stream) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    sim_mark tail = {0};
    SIM_TRY(find_tail(stream, &tail));
    sim.counts.blocking_waits++;
    return sim_finish(tail);
}

CUresult sim_capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                          CUgraph *graph) {
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    if (sim_capture_blocking(queue)) {
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT; /* Asking leaves that capture valid. */
    }
    const sim_capture *capture = queue->capture;
    if (status) {
        *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                  : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }
    if (capture && id) {
        *id = capture->id;
    }
    if (capture && graph) {
        *graph = capture->graph;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    if (status && sim_is_ordinary() && !sim_capture_anywhere() && sim_thread()->current &&
        known_id(stream)) {
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
        return CUDA_SUCCESS;
    }
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(status);
    return sim_capture_info(stream, status, NULL, NULL);
}

void treering_sim_hold_stream(void *stream, bool held) {
    SIM_LOCKED();
    sim_queue *queue = NULL;
    if (sim_resolve_stream(stream, &queue) == CUDA_SUCCESS) {
        queue->held = held;
    }
}

uint64_t treering_sim_queue_work(void *stream) {
    SIM_LOCKED();
    sim_queue *queue = NULL;
    if (sim_resolve_stream(stream, &queue) != CUDA_SUCCESS) {
        return 0;
    }
    sim_queue_order_with_legacy(queue);
    sim_queue_push(queue, NULL);
    return queue->submitted;
}

void treering_sim_finish_work(void *stream, uint64_t position) {
    SIM_LOCKED();
    sim_queue *queue = NULL;
    if (sim_resolve_stream(stream, &queue) == CUDA_SUCCESS) {
        sim_finish_unless_held((sim_mark){queue, sim_min(position, queue->submitted)});
    }
}

void sim_streams_reset(void) {
    sim_pool_reset(&streams);
}
