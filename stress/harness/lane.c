#include "lane.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"

enum { WORD_BYTES = sizeof(uint32_t), MAX_PROBES = 6 };

/* A fill covers the whole block. A check reads its first and last words, and some that start a
 * granule, since that is where a stitched block passes from one page to the next. */
static size_t find_probes(const struct pattern *pattern, uint64_t probes[MAX_PROBES]) {
    uint64_t last = pattern->address + pattern->size_bytes - WORD_BYTES;
    uint64_t stride = round_up(pattern->size_bytes / (MAX_PROBES - 2) + 1, GRANULE_BYTES);
    size_t count = 0;
    probes[count++] = pattern->address;
    for (uint64_t at = round_up(pattern->address + 1, GRANULE_BYTES); at < last; at += stride) {
        probes[count++] = at;
    }
    probes[count++] = last;
    return count;
}

static void queue_mark(struct lane *lane) {
    CU(cuStreamWriteValue32(lane->stream, (CUdeviceptr)&lane->pinned->finished_mark,
                            ++lane->queued_mark, CU_STREAM_WRITE_VALUE_DEFAULT));
}

/* The device writes the counter whenever it likes, which a thread sanitizer would call a race. */
__attribute__((no_sanitize("thread"))) bool mark_is_reached(struct mark mark) {
    if (!mark.lane || gpu.lost) {
        return true;
    }
    return (int32_t)(*(volatile uint32_t *)&mark.lane->pinned->finished_mark - mark.number) >= 0;
}

static void wait_and_compare(struct lane *lane) {
    gpu_select(lane->device);
    if (lane->open) {
        CU_RELAXED(cuStreamSynchronize(lane->stream));
    } else {
        CU_RELAXED(cuEventSynchronize(lane->event));
    }
    for (size_t i = 0; i < lane->word_count && !gpu.lost; i++) {
        if (lane->pinned->words[i] != lane->expected[i].value) {
            gpu_require_no_violation();
            fail("data is corrupt: the word at %#" PRIx64 " held tag %#" PRIx32 ", not %#" PRIx32,
                 lane->expected[i].address, lane->pinned->words[i], lane->expected[i].value);
        }
    }
    memset(lane->pinned->words, 0, lane->word_count * WORD_BYTES);
}

void lane_verify(struct lane *lane) {
    pthread_mutex_lock(&lane->lock);
    wait_and_compare(lane);
    lane->word_count = 0;
    pthread_mutex_unlock(&lane->lock);
}

void lane_create(struct lane *lane, int device, enum lane_kind kind) {
    *lane = (struct lane){.device = device, .permanent = kind == LANE_PERMANENT};
    pthread_mutex_init(&lane->lock, NULL);
    lane->expected = must_allocate(LANE_BATCH_WORDS, sizeof *lane->expected);
    gpu_select(device);
    CU(cuEventCreate(&lane->event, CU_EVENT_DISABLE_TIMING));
    CU(cuMemHostAlloc((void **)&lane->pinned, sizeof *lane->pinned,
                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    lane->pinned->finished_mark = 0;
    lane->open = kind == LANE_DEFAULT_STREAM;
    if (kind == LANE_PERMANENT) {
        lane_open(lane);
    }
}

void lane_destroy(struct lane *lane) {
    lane_verify(lane);
    if (lane->open && lane->stream) {
        CU(cuStreamDestroy(lane->stream));
    }
    CU(cuEventDestroy(lane->event));
    CU(cuMemFreeHost(lane->pinned));
    free(lane->expected);
    pthread_mutex_destroy(&lane->lock);
}

void lane_open(struct lane *lane) {
    lane_verify(lane);
    pthread_mutex_lock(&lane->lock);
    CU(cuStreamCreate(&lane->stream, CU_STREAM_NON_BLOCKING));
    lane->open = true;
    lane->opening++;
    pthread_mutex_unlock(&lane->lock);
}

void lane_close(struct lane *lane) {
    pthread_mutex_lock(&lane->lock);
    gpu_select(lane->device);
    queue_mark(lane);
    CU(cuEventRecord(lane->event, lane->stream));
    CU(cuStreamDestroy(lane->stream));
    lane->open = false;
    pthread_mutex_unlock(&lane->lock);
}

void lane_fill(struct lane *lane, const struct pattern *pattern) {
    gpu_select(lane->device);
    if (!gpu.fills_are_slow) {
        CU(cuMemsetD32Async(pattern->address, pattern->tag, pattern->size_bytes / WORD_BYTES,
                            lane->stream));
        return;
    }
    uint64_t probes[MAX_PROBES];
    for (size_t i = find_probes(pattern, probes); i-- > 0;) {
        CU(cuMemsetD32Async(probes[i], pattern->tag, 1, lane->stream));
    }
}

static void queue_check(struct lane *lane, const struct pattern *pattern) {
    uint64_t probes[MAX_PROBES];
    size_t count = find_probes(pattern, probes);
    if (lane->word_count + count > LANE_BATCH_WORDS) {
        wait_and_compare(lane);
        lane->word_count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        size_t slot = lane->word_count++;
        lane->expected[slot] = (struct expected_word){probes[i], pattern->tag};
        CU(cuMemcpyDtoHAsync(&lane->pinned->words[slot], probes[i], WORD_BYTES, lane->stream));
    }
}

struct mark lane_check(struct lane *lane, uint32_t opening, const struct pattern *pattern) {
    pthread_mutex_lock(&lane->lock);
    bool same_stream = opening == lane->opening;
    if (same_stream && lane->open) {
        gpu_select(lane->device);
        if (pattern) {
            queue_check(lane, pattern);
        }
        if (!lane->capturing) {
            queue_mark(lane);
        }
    }
    struct mark mark = {same_stream && !lane->capturing ? lane : NULL, lane->queued_mark};
    pthread_mutex_unlock(&lane->lock);
    return mark;
}

void lane_follow(struct lane *follower, struct lane *leader) {
    pthread_mutex_lock(&leader->lock);
    if (leader->open) {
        gpu_select(leader->device);
        CU(cuEventRecord(leader->event, leader->stream));
    }
    gpu_select(follower->device);
    CU(cuStreamWaitEvent(follower->stream, leader->event, 0));
    pthread_mutex_unlock(&leader->lock);
}

void lane_begin_capture(struct lane *lane) {
    lane_verify(lane);
    /* PyTorch's default, and the strictest: an unsafe call on any thread breaks the capture. */
    CU(cuStreamBeginCapture(lane->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    lane->capturing = true;
}

CUgraphExec lane_end_capture(struct lane *lane) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    gpu_select(lane->device);
    CU(cuStreamEndCapture(lane->stream, &graph));
    lane->capturing = false;
    CU_RELAXED(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CU(cuGraphDestroy(graph));
    return executable;
}

void lane_replay(struct lane *lane, CUgraphExec graph, struct lane *runner, bool first) {
    if (!first) {
        lane_verify(runner);
        wait_and_compare(lane);
    }
    CU_RELAXED(cuGraphLaunch(graph, runner->stream));
}
