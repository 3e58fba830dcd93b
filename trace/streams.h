/* The simulated devices and streams that stand in for a recording's. */
#ifndef TREERING_TRACE_STREAMS_H
#define TREERING_TRACE_STREAMS_H

#include <cuda.h>
#include <treering/treering.h>

#include "table.h"

typedef struct trace_stream {
    int device;
    CUcontext context;
    CUstream handle;
    uint64_t due_position; /* its work up to here finishes once nothing holds it */
    uint64_t hold_count;
} trace_stream;

/* All zeros has none. */
typedef struct trace_streams {
    trace_table by_number;
    CUcontext contexts[TREERING_MAX_DEVICES];
} trace_streams;

/* Finds or makes stream `number` of the simulated device. Number 0 is its default stream. */
CUresult trace_streams_get(trace_streams *streams, int device, uint64_t number,
                           trace_stream **stream);
void trace_streams_clear(trace_streams *streams);

CUresult trace_stream_queue_work(trace_stream *stream, uint64_t *position);
/* Finishes its work up to the position, now or when its holds end. */
CUresult trace_stream_finish(trace_stream *stream, uint64_t position);
CUresult trace_stream_drain(trace_stream *stream);
CUresult trace_stream_drain_device(trace_stream *stream);

/* Stops the stream until the matching release. Holds nest. */
CUresult trace_stream_hold(trace_stream *stream);
/* Marks the end of the work queued so far. */
CUresult trace_stream_mark(trace_stream *stream, CUevent *mark);
/* Finishes the work up to the mark, destroys the mark, and ends one hold. */
CUresult trace_stream_release(trace_stream *stream, CUevent mark);

#endif
