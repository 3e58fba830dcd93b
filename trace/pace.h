/* Decides when the work that stands for a job's kernels finishes: after a fixed amount of later
 * work, or now and then sooner, by the seed. The simulator does much the same for a real job, but
 * it also counts the allocator's own events and polls. Here only the recording counts, so work
 * finishes at the same records whichever allocator plays them, unless that allocator waits. */
#ifndef TREERING_TRACE_PACE_H
#define TREERING_TRACE_PACE_H

#include "streams.h"

enum { TRACE_PACE_DEPTH = 1000 };

typedef struct trace_work {
    trace_stream *stream;
    uint64_t position;
} trace_work;

/* All zeros has no work, and seed 0. */
typedef struct trace_pace {
    uint64_t random_state;
    size_t oldest;
    trace_work recent[TRACE_PACE_DEPTH];
} trace_pace;

/* Queues one piece of work on the stream, and finishes whatever that makes due. */
CUresult trace_pace_queue_work(trace_pace *pace, trace_stream *stream);

#endif
