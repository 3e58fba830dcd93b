/* What a stream can be asked to do. A `sim_work` is the request, which a graph can keep; an
 * operation is one queued run of it, with its device addresses resolved. */
#ifndef SIM_WORK_H
#define SIM_WORK_H

#include "device/physical.h"

typedef enum {
    SIM_NOTHING, /* A kernel, or a wait. */
    SIM_FILL,
    SIM_COPY,
    SIM_HOST_FUNCTION,
    SIM_FAULT,
} sim_work_kind;

enum { SIM_MAX_OPERANDS = 8 };

typedef struct {
    sim_work_kind kind;
    bool on_device; /* Started by a kernel or a graph: a bad address faults later, not the call. */
    bool via_host;  /* A peer copy, which works without peer access. */
    uint64_t destination, source, size_bytes;
    uint64_t pattern; /* The first eight bytes of a fill, which repeat. */
    CUhostFn function;
    void *argument;
    uint64_t operands[SIM_MAX_OPERANDS]; /* Addresses that a kernel uses; see labels.h. */
} sim_work;

/* `count` copies of the low `value_bytes` of `value`, which is 1, 2, 4 or 8. */
static inline sim_work sim_fill(uint64_t address, uint64_t value, size_t value_bytes,
                                size_t count) {
    for (size_t bits = 8 * value_bytes; bits < 64; bits *= 2) {
        value |= value << bits;
    }
    return (sim_work){.kind = SIM_FILL,
                      .destination = address,
                      .size_bytes = count * value_bytes,
                      .pattern = value};
}

/* A point in a queue. One with no queue has always been reached. */
typedef struct {
    struct sim_queue *queue;
    uint64_t position;
} sim_mark;

typedef struct sim_operation {
    struct sim_operation *next;
    sim_mark at, after;
    sim_work work;
    sim_contents staged; /* The bytes to write, once they are known. */
    bool is_staged;
    size_t access_count; /* The source's accesses, then the destination's. */
    sim_access accesses[];
} sim_operation;

/* Queues the work, or adds it to the graph that `queue` is capturing. */
CUresult sim_submit(struct sim_queue *queue, const sim_work *work);

/* Has the queue's latest kernel write `bytes`, which this takes over, as it finishes. */
void sim_submit_result(struct sim_queue *queue, uint64_t address, uint64_t size_bytes,
                       sim_contents *bytes);

/* Runs the operation if asked to, and frees it. */
void sim_operation_end(sim_operation *operation, bool execute);

#endif
