/* One allocator under test, and the threads, streams and blocks that use it. */
#ifndef STRESS_WORLD_H
#define STRESS_WORLD_H

#include <treering/internal/pool_options.h>

#include "choices.h"
#include "injection.h"
#include "model.h"
#include "sizes.h"

enum {
    MAX_WORKERS = 4,
    SHARED_LANES = 3,    /* of each device: its default stream, and two permanent ones */
    TRANSIENT_LANES = 3, /* of each worker on each device, one open at a time */
    WORKER_POOLS = 3,    /* the last is for the worker's graph */
    GRAPH_TAG = 2,
    WORKER_TAGS = 3,
};

/* What stays the same for the life of a world. */
struct plan {
    uint64_t seed;
    unsigned flags;
    int device_count;
    int worker_count;
    uint64_t capacity_bytes;      /* of each device; 0 is all that a GPU has free */
    uint64_t address_space_bytes; /* 0 for no limit */
    uint32_t queue_depth;
    uint64_t check_interval; /* operations between calls of treering_check */
    double deadline_seconds; /* phases are cut short then; 0 for never */
    bool observed;           /* without an observer, only data and audits judge the allocator */
    bool followed;           /* by a ledger of its own */
    bool backed_pools, exports;
    bool dense; /* rare operations come often, for short runs */
    bool random_faults;
    bool rdma_fails;
    bool tags;
    uint64_t spill_bytes;
};

struct blocks {
    struct block *items;
    size_t count, capacity;
};

struct own_pool {
    treering_pool *handle;
    pool_id id;
    int device;
};

struct own_tag {
    treering_tag handle;
    struct worker *worker;
    struct blocks *blocks;
    bool paused, has_contents;
};

/* A worker's state belongs to whichever thread runs it. */
struct worker {
    struct world *world;
    int index;
    struct choices own_choices;
    struct choices *choices;
    struct blocks blocks;
    uint64_t held_bytes[MAX_DEVICES];
    size_t frees_due;
    uint32_t block_serial;
    struct subject subject;
    struct lane transient_lanes[MAX_DEVICES][TRANSIENT_LANES];
    int open_lane[MAX_DEVICES];
    struct own_pool pools[WORKER_POOLS];
    pool_id pool_serial;
    atomic_int backings_open;
    struct lane graph_lanes[MAX_DEVICES];
    struct lane replay_lanes[MAX_DEVICES]; /* which the allocator is never told of */
    CUgraphExec graph;
    struct blocks graph_blocks;
    struct own_tag tags[WORKER_TAGS];
    struct blocks tagged_blocks[GRAPH_TAG];
    uint64_t operation_count, allocation_count, spill_count, paused_block_count;
};

enum victim_order { FREE_RANDOM, FREE_NEWEST, FREE_NEWEST_OFTEN, VICTIM_ORDER_COUNT };
enum { MAX_OPERATION_KINDS = 28 };

enum threading { THREADS_SOMETIMES, THREADS_NEVER, THREADS_MOSTLY };

/* What stays the same between two audits. */
struct phase {
    struct sizes sizes;
    uint64_t operation_count;
    uint64_t budget_bytes; /* of each worker on each device; past this it frees */
    size_t budget_blocks;
    size_t most_frees_due; /* a few keeps the heap at its fullest, where it has to stitch */
    enum victim_order victim_order;
    int first_lane, lane_count; /* which of a device's lanes are in use */
    bool steady;                /* it frees exactly when it is over its budget */
    bool threaded;
    uint32_t weights[MAX_OPERATION_KINDS]; /* running sums */
};

struct world {
    struct plan plan;
    struct phase phase;
    struct choices choices;
    treering_allocator *allocator;
    treering_ledger *follower;
    struct model model;
    uint64_t ceiling_bytes; /* the limit that makes a large GPU stand in for a small one */
    struct lane shared_lanes[MAX_DEVICES][SHARED_LANES];
    struct worker workers[MAX_WORKERS];
    struct fault random_fault;
    pthread_barrier_t start_line;
    bool has_used_threads;
    bool host_may_be_short;
    uint64_t own_pinned_bytes; /* the harness's */
    uint64_t stitched_allocations;
    atomic_bool has_been_full[MAX_DEVICES]; /* as of the last time that totals were banked */
    /* A block's generation lies between these two, read before and after its request. */
    atomic_uint ticks_finished, ticks_begun;
    atomic_bool turn_unknown; /* a tick raced with requests, so floor and peak cannot be told */
};

/* What a run has been through, to show that it went everywhere. */
struct tally {
    uint64_t operations, threaded_operations, allocations, stitched_allocations;
    uint64_t spills, paused_blocks;
    uint64_t judged_refusals, audits, worlds;
};

/* Draws a plan that suits the driver: the simulator, or the GPUs that are there. */
struct plan plan_draw(struct choices *choices);

/* Gives it tags, spilling or both, if `features` has bit 0 or 1. */
void plan_add_features(struct plan *plan, unsigned features);

/* On the simulator this starts from a new device. Decisions come from `choices`. */
struct world *world_create(const struct plan *plan, struct choices choices);
/* Frees every block, graph and pool. */
void world_free_all(struct world *world);
/* Also trims, after which the allocator must hold no memory. */
void world_drain(struct world *world);
/* Keeps the totals that the tally needs, before the allocator forgets them. */
void bank_totals(struct world *world, int device);
/* Destroys the allocator with whatever is live, after which the driver must hold nothing of it. */
void world_destroy(struct world *world, struct tally *tally);

double now_seconds(void);

/* Draws the next phase. */
void phase_draw(struct world *world, uint64_t operation_count, enum threading threading);
/* Runs it, and audits the allocator. */
void phase_run(struct world *world, struct tally *tally);

/* One operation of the current phase. */
void phase_step(struct worker *worker);

bool span_describes(const treering_span *span, const struct block *block);
/* Compares all that the allocator says of itself with what the harness knows. */
void audit(struct world *world);

#endif
