/* Private pools, with and without a backing, and the graphs that are captured into them. */
#include "failure.h"
#include "operations.h"

enum { GRAPH_POOL = WORKER_POOLS - 1, MOST_CAPTURED_OPERATIONS = 32 };

static void *backing_allocate(void *context, size_t size_bytes, int device,
                              treering_stream stream) {
    (void)context, (void)device, (void)stream;
    CUdeviceptr address = 0;
    return gpu.cuMemAlloc(&address, size_bytes) == CUDA_SUCCESS ? (void *)address : NULL;
}

static void backing_release(void *context, void *pointer, size_t size_bytes, int device,
                            treering_stream stream) {
    (void)context, (void)size_bytes, (void)device, (void)stream;
    if (gpu.cuMemFree((CUdeviceptr)pointer) != CUDA_SUCCESS) {
        /* A fault that is meant for the allocator can strike here, once. */
        CU(cuMemFree((CUdeviceptr)pointer));
    }
}

static void backing_finish(void *context) {
    struct worker *worker = context;
    REQUIRE(worker->backings_open-- > 0, "a pool's backing was finished twice");
}

static struct pool_slot *slot_of(struct worker *worker, const struct own_pool *pool) {
    return &worker->world->model.pools[pool->id % POOL_SLOTS];
}

static void create_pool(struct worker *worker, struct own_pool *pool, bool backed) {
    _Static_assert(MAX_WORKERS * WORKER_POOLS <= POOL_SLOTS, "every pool needs a slot");
    treering_backing backing = {backing_allocate, backing_release, backing_finish, worker};
    pool->device = choose_device(worker);
    pool->id = ++worker->pool_serial * POOL_SERIAL_STEP + (backed ? POOL_IS_BACKED : 0) +
               (pool_id)worker->index * WORKER_POOLS + (pool - worker->pools);
    slot_of(worker, pool)->kept = slot_of(worker, pool)->open = pool->id;
    /* A pool that does not split gets a backing from the allocator, unless it has one. */
    bool no_split = backed && one_in(worker->choices, 3);
    bool own_backing = backed && (!no_split || one_in(worker->choices, 2));
    MUST(treering_pool_create(worker->world->allocator, pool->device, own_backing ? &backing : NULL,
                              (void *)pool->id, &pool->handle));
    worker->backings_open += own_backing;
    if (no_split) {
        MUST(treering_pool_set_no_split(pool->handle));
    }
}

void release_pool(struct worker *worker, struct own_pool *pool) {
    if (pool->handle) {
        slot_of(worker, pool)->kept = 0;
        injection_arm();
        treering_pool_release(pool->handle);
        injection_disarm(TREERING_OK);
        slot_of(worker, pool)->open = 0;
        pool->handle = NULL;
    }
}

static struct own_pool *choose_pool(struct worker *worker) {
    struct own_pool *pool = &worker->pools[choose(worker->choices, GRAPH_POOL)];
    if (!pool->handle) {
        create_pool(worker, pool, worker->world->plan.backed_pools && one_in(worker->choices, 2));
        if (one_in(worker->choices, 4)) {
            slot_of(worker, pool)->lends = pool->id;
            MUST(treering_pool_set_use_on_oom(pool->handle, true));
        }
    }
    return pool;
}

/* A pool keeps all that it ever had, so it gets only a part of each size. */
static uint64_t pooled_size(struct worker *worker) {
    uint64_t size_bytes = sizes_draw(&worker->world->phase.sizes, worker->choices);
    return size_bytes > worker->world->plan.capacity_bytes / 16 ? size_bytes / 16 : size_bytes;
}

void use_pool(struct worker *worker) {
    struct own_pool *pool = choose_pool(worker);
    if (one_in(worker->choices, 16)) {
        release_pool(worker, pool);
        return;
    }
    struct lane *lane = choose_lane(worker, pool->device);
    struct block block = plan_block(worker, lane, pooled_size(worker), pool);
    if (allocate_block(worker, &block, pool, 0)) {
        hold_block(worker, &block);
    }
}

/* Frees a block, and takes back the same range or the end of it. */
void claim_in_pool(struct worker *worker) {
    struct own_pool *pool = choose_pool(worker);
    struct lane *lane = choose_lane(worker, pool->device);
    struct block first = plan_block(worker, lane, pooled_size(worker), pool);
    if (slot_of(worker, pool)->lends == pool->id || !allocate_block(worker, &first, pool, 0)) {
        return;
    }
    free_block(worker, &first);
    uint64_t skipped_bytes = 0;
    if (!(pool->id & POOL_IS_BACKED) && first.requested_bytes <= TREERING_SMALL_BYTES) {
        skipped_bytes = TREERING_ALIGNMENT *
                        choose(worker->choices, first.pattern.size_bytes / TREERING_ALIGNMENT);
    }
    struct block second = plan_block(worker, lane, first.requested_bytes - skipped_bytes, pool);
    bool claimed = allocate_block(worker, &second, pool, first.pattern.address + skipped_bytes);
    REQUIRE(claimed, "a free range of a pool could not be claimed: %s", treering_last_error());
    hold_block(worker, &second);
}

static void capture_one_operation(struct worker *worker, struct own_pool *pool, struct lane *lane) {
    /* Other streams go on with their business during a capture. */
    static operation *const bystanders[] = {allocate_or_free, allocate_or_free, allocate_or_free,
                                            record_on_another_lane, trim};
    struct blocks *blocks = &worker->graph_blocks;
    uint64_t kind = choose(worker->choices, 8);
    if (kind < 2) {
        CHOOSE_FROM(worker->choices, bystanders)(worker);
    } else if (kind < 5 && blocks->count > 0) {
        struct block *block = &blocks->items[choose(worker->choices, blocks->count)];
        free_block(worker, block);
        *block = blocks->items[--blocks->count];
    } else {
        struct block block = plan_block(worker, lane, pooled_size(worker), pool);
        block.tag = worker->tags[GRAPH_TAG].handle;
        if (allocate_block(worker, &block, pool, 0)) {
            append_block(blocks, &block);
        }
    }
    worker->operation_count++;
}

static void free_graph_blocks(struct worker *worker) {
    for (size_t i = 0; i < worker->graph_blocks.count; i++) {
        free_block(worker, &worker->graph_blocks.items[i]);
    }
    worker->graph_blocks.count = 0;
}

/* The graph fills and checks its blocks on every replay, those that it has freed included. */
void capture_graph(struct worker *worker) {
    struct world *world = worker->world;
    struct own_pool *pool = &worker->pools[GRAPH_POOL];
    discard_graph(worker);
    if (worker->tags[GRAPH_TAG].paused) {
        return;
    }
    create_pool(worker, pool, false);
    struct lane *lane = &worker->graph_lanes[pool->device];
    struct lane *runner = &worker->replay_lanes[pool->device];
    lane_verify(runner);
    /* Like cuBLAS's: from the heap, and freed while the graph lives. */
    struct block workspace = plan_block(worker, lane, pooled_size(worker), NULL);
    workspace.baked_by = pool->id;
    workspace.lanes[0].reads = false; /* The lane's checks must all be the graph's. */
    bool has_workspace = one_in(worker->choices, 2) && allocate_block(worker, &workspace, NULL, 0);
    world->model.capture_count++;
    MUST(treering_capture_begin(world->allocator, pool->device));
    lane_begin_capture(lane);
    for (uint64_t left = 1 + choose(worker->choices, MOST_CAPTURED_OPERATIONS); left > 0; left--) {
        capture_one_operation(worker, pool, lane);
    }
    bool has_outputs = one_in(worker->choices, 2);
    for (size_t i = 0; i < worker->graph_blocks.count; i++) {
        lane_check(lane, lane->opening, &worker->graph_blocks.items[i].pattern);
    }
    if (!has_outputs) {
        free_graph_blocks(worker);
    }
    worker->graph = lane_end_capture(lane);
    MUST(treering_capture_end(world->allocator, pool->device));
    world->model.capture_count--;
    if (has_workspace) {
        free_block(worker, &workspace);
    }
    lane_replay(lane, worker->graph, runner, true);
}

void replay_graph(struct worker *worker) {
    if (worker->graph && !worker->tags[GRAPH_TAG].paused) {
        int device = worker->pools[GRAPH_POOL].device;
        lane_replay(&worker->graph_lanes[device], worker->graph, &worker->replay_lanes[device],
                    false);
    }
}

/* The last replay is often still queued, and the graph's outputs outlive their pool. */
void discard_graph(struct worker *worker) {
    if (!worker->graph) {
        return;
    }
    CU_RELAXED(cuGraphExecDestroy(worker->graph));
    worker->graph = NULL;
    release_pool(worker, &worker->pools[GRAPH_POOL]);
    if (worker->graph_blocks.count > 0) {
        int device = worker->pools[GRAPH_POOL].device;
        lane_follow(&worker->graph_lanes[device], &worker->replay_lanes[device]);
        free_graph_blocks(worker);
    }
}
