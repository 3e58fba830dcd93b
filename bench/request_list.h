/* What the speed benchmarks share: the requests that request_list.py writes, and how to time. */
#ifndef TREERING_BENCH_REQUEST_LIST_H
#define TREERING_BENCH_REQUEST_LIST_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* Half of a list is allocations, and the other half their frees. */
typedef struct bench_request {
    uint32_t slot;
    uint32_t stream;     /* 0 is the default stream */
    uint64_t size_bytes; /* 0 frees the slot's block */
} bench_request;

typedef struct bench_extent {
    uint32_t slot_count;
    uint32_t stream_count;
} bench_extent;

/* Untimed passes fill the caches, so that the time is the allocator's and not the simulator's. */
enum { BENCH_WARM_PASSES = 3, BENCH_TIMED_PASSES = 9 };

static inline bench_extent bench_extent_of(const bench_request *requests, size_t count) {
    bench_extent extent = {1, 1};
    for (size_t index = 0; index < count; index++) {
        if (requests[index].slot >= extent.slot_count) {
            extent.slot_count = requests[index].slot + 1;
        }
        if (requests[index].stream >= extent.stream_count) {
            extent.stream_count = requests[index].stream + 1;
        }
    }
    return extent;
}

static inline double bench_now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

#endif
