#include "pace.h"

enum { RUN_AHEAD_ODDS = 256 };

static uint64_t random_below(trace_pace *pace, uint64_t limit) {
    pace->random_state = pace->random_state * 6364136223846793005U + 1442695040888963407U;
    return (pace->random_state >> 33) % limit;
}

static CUresult finish(trace_work work) {
    return work.stream ? trace_stream_finish(work.stream, work.position) : CUDA_SUCCESS;
}

CUresult trace_pace_queue_work(trace_pace *pace, trace_stream *stream) {
    trace_work newest = {.stream = stream};
    CUresult result = trace_stream_queue_work(stream, &newest.position);
    if (result == CUDA_SUCCESS) {
        result = finish(pace->recent[pace->oldest]);
    }
    if (result == CUDA_SUCCESS && random_below(pace, RUN_AHEAD_ODDS) == 0) {
        result = finish(pace->recent[random_below(pace, TRACE_PACE_DEPTH)]);
    }
    pace->recent[pace->oldest] = newest;
    pace->oldest = (pace->oldest + 1) % TRACE_PACE_DEPTH;
    return result;
}
