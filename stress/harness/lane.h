/* A lane is a stream, with the means to tell what its queued work has read and how far it has got.
 *
 * A fill writes a block's tag into it. A check copies words of it to pinned memory, where they are
 * compared in batches. A mark writes a rising number to pinned memory, so that the host can see
 * that work is finished without asking the driver, which would change what the allocator sees.
 * Any thread may queue work on a lane; only its owner opens, closes or captures it. */
#ifndef STRESS_LANE_H
#define STRESS_LANE_H

#include <pthread.h>

#include "gpu.h"

enum { LANE_BATCH_WORDS = 4096 };

struct lane {
    CUstream stream;
    int device;
    bool permanent;
    CUevent event; /* once the lane is closed, this stands for all its work */
    struct lane_pinned {
        uint32_t finished_mark;
        uint32_t words[LANE_BATCH_WORDS];
    } *pinned;

    pthread_mutex_t lock; /* guards what follows, and the order of marks */
    bool open;
    bool capturing;
    uint32_t opening; /* counts the streams that the lane has had */
    uint32_t queued_mark;
    size_t word_count;
    struct expected_word {
        uint64_t address;
        uint32_t value;
    } *expected;
};

/* A range of device memory and the tag that it should hold. */
struct pattern {
    uint64_t address;
    uint64_t size_bytes;
    uint32_t tag;
};

/* A point in a lane's work. A NULL lane is no work at all. */
struct mark {
    struct lane *lane;
    uint32_t number;
};

enum lane_kind { LANE_DEFAULT_STREAM, LANE_PERMANENT, LANE_TRANSIENT };

/* A transient lane starts closed. */
void lane_create(struct lane *lane, int device, enum lane_kind kind);
void lane_destroy(struct lane *lane);
/* Gives the lane a new stream, once the work of its last one is verified. */
void lane_open(struct lane *lane);
/* Destroys the stream without waiting for its work. */
void lane_close(struct lane *lane);

void lane_fill(struct lane *lane, const struct pattern *pattern);
/* Queues a check, unless the pattern is NULL, and a mark after it. If the stream of that opening
 * has been destroyed, returns the end of its work instead. */
struct mark lane_check(struct lane *lane, uint32_t opening, const struct pattern *pattern);
/* Orders the follower's later work after the leader's work so far. */
void lane_follow(struct lane *follower, struct lane *leader);
bool mark_is_reached(struct mark mark);

/* Waits for the lane, and fails the run unless every check read what it should. */
void lane_verify(struct lane *lane);

/* In between, fills and checks go into a graph, and marks are left out. */
void lane_begin_capture(struct lane *lane);
CUgraphExec lane_end_capture(struct lane *lane);
/* Queues a run of the lane's graph on the runner, which has to be verified before the lane is.
 * Unless it is the first run, waits for the last one and compares what that read. */
void lane_replay(struct lane *lane, CUgraphExec graph, struct lane *runner, bool first);

#endif
