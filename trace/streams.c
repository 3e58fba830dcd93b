#include "streams.h"

#include <stdlib.h>
#include <treering/simulator.h>

#include "format.h"

#define TRY(call)                     \
    do {                              \
        CUresult result = (call);     \
        if (result != CUDA_SUCCESS) { \
            return result;            \
        }                             \
    } while (0)

static CUresult retain_context(trace_streams *streams, int device) {
    if (!streams->contexts[device]) {
        CUdevice handle = 0;
        TRY(cuInit(0));
        TRY(cuDeviceGet(&handle, device));
        TRY(cuDevicePrimaryCtxRetain(&streams->contexts[device], handle));
    }
    return CUDA_SUCCESS;
}

CUresult trace_streams_get(trace_streams *streams, int device, uint64_t number,
                           trace_stream **stream) {
    uint64_t key = 1 + number + (uint64_t)device * TRACE_MAX_STREAMS;
    const trace_table_entry *known = trace_table_find(&streams->by_number, key);
    if (known) {
        *stream = (trace_stream *)(uintptr_t)known->value;
        return CUDA_SUCCESS;
    }
    TRY(retain_context(streams, device));
    trace_stream *made = calloc(1, sizeof *made);
    if (!made || !trace_table_add(&streams->by_number, key, (uintptr_t)made)) {
        free(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *stream = made;
    made->device = device;
    made->context = streams->contexts[device];
    TRY(cuCtxSetCurrent(made->context));
    return number ? cuStreamCreate(&made->handle, CU_STREAM_NON_BLOCKING) : CUDA_SUCCESS;
}

void trace_streams_clear(trace_streams *streams) {
    for (size_t index = 0; index < streams->by_number.capacity; index++) {
        if (streams->by_number.entries[index].key) {
            trace_stream *stream =
                (trace_stream *)(uintptr_t)streams->by_number.entries[index].value;
            cuCtxSetCurrent(stream->context);
            if (stream->handle) {
                cuStreamDestroy(stream->handle);
            }
            free(stream);
        }
    }
    trace_table_clear(&streams->by_number);
}

CUresult trace_stream_queue_work(trace_stream *stream, uint64_t *position) {
    TRY(cuCtxSetCurrent(stream->context));
    *position = treering_sim_queue_work(stream->handle);
    return CUDA_SUCCESS;
}

CUresult trace_stream_finish(trace_stream *stream, uint64_t position) {
    if (position > stream->due_position) {
        stream->due_position = position;
        TRY(cuCtxSetCurrent(stream->context));
        treering_sim_finish_work(stream->handle, position);
    }
    return CUDA_SUCCESS;
}

CUresult trace_stream_drain(trace_stream *stream) {
    TRY(cuCtxSetCurrent(stream->context));
    return cuStreamSynchronize(stream->handle);
}

CUresult trace_stream_drain_device(trace_stream *stream) {
    TRY(cuCtxSetCurrent(stream->context));
    return cuCtxSynchronize();
}

CUresult trace_stream_hold(trace_stream *stream) {
    TRY(cuCtxSetCurrent(stream->context));
    if (!stream->hold_count++) {
        treering_sim_hold_stream(stream->handle, true);
    }
    treering_sim_queue_work(stream->handle);
    return CUDA_SUCCESS;
}

CUresult trace_stream_mark(trace_stream *stream, CUevent *mark) {
    TRY(cuCtxSetCurrent(stream->context));
    TRY(cuEventCreate(mark, CU_EVENT_DISABLE_TIMING));
    return cuEventRecord(*mark, stream->handle);
}

CUresult trace_stream_release(trace_stream *stream, CUevent mark) {
    TRY(cuCtxSetCurrent(stream->context));
    TRY(cuEventSynchronize(mark));
    if (!--stream->hold_count) {
        treering_sim_hold_stream(stream->handle, false);
        treering_sim_finish_work(stream->handle, stream->due_position);
    }
    return cuEventDestroy(mark);
}
