/* A block's life: request, fill, use on other streams, check and free. */
#include <inttypes.h>

#include "failure.h"
#include "operations.h"

enum { SITE_COUNT = 40 };

int choose_device(struct worker *worker) {
    return (int)choose(worker->choices, worker->world->plan.device_count);
}

struct lane *choose_lane(struct worker *worker, int device) {
    struct world *world = worker->world;
    /* Rotating the order gives phases with few lanes every kind of stream in turn. */
    int index = (int)(world->phase.first_lane + choose(worker->choices, world->phase.lane_count)) %
                (SHARED_LANES + 1);
    return index < SHARED_LANES ? &world->shared_lanes[device][index]
                                : &worker->transient_lanes[device][worker->open_lane[device]];
}

struct block plan_block(struct worker *worker, struct lane *lane, uint64_t size_bytes,
                        const struct own_pool *pool) {
    uint32_t serial = ++worker->block_serial;
    return (struct block){
        /* Never 0, which is what a check that did not run leaves. */
        .pattern = {.size_bytes = round_up(size_bytes, TREERING_ALIGNMENT),
                    .tag = (serial * MAX_WORKERS + worker->index) << 1 | 1},
        .requested_bytes = size_bytes,
        .pool = pool ? pool->id : 0,
        .device = lane->device,
        .site = serial % 10007 == 0 ? TREERING_MAX_SITES - 1 : serial % SITE_COUNT,
        .lane_count = 1,
        .lanes = {{lane, lane->opening, true}},
    };
}

/* Bytes that another stream may still be using can be handed out only behind a wait on the new
 * block's stream. So once that stream has caught up, the other one must have too. */
static void require_ordered(const struct block *block, const struct marks *unfinished) {
    struct lane *lane = block->lanes[0].lane;
    if (unfinished->count > 0 && !lane->capturing) {
        gpu_select(lane->device);
        CU_RELAXED(cuStreamSynchronize(lane->stream));
    }
    for (size_t i = 0; i < unfinished->count; i++) {
        REQUIRE(mark_is_reached(unfinished->items[i]),
                "early reuse: the block at %#" PRIx64
                " went to stream %p while stream %p still had work queued on its bytes",
                block->pattern.address, (void *)lane->stream,
                (void *)unfinished->items[i].lane->stream);
    }
}

static treering_status request(struct world *world, const struct block *block,
                               const struct own_pool *pool, void **pointer) {
    const struct lane *lane = block->lanes[0].lane;
    treering_request wanted = {.size_bytes = block->requested_bytes,
                               .stream = lane->stream,
                               .pool = pool ? pool->handle : NULL,
                               .device = block->device,
                               .site = block->site,
                               .stream_is_permanent = lane->permanent};
    if (block->pattern.address) {
        *pointer = (void *)block->pattern.address;
        return treering_pool_claim(world->allocator, &wanted, *pointer);
    }
    if (block->tag) {
        return treering_alloc_tagged(world->allocator, &wanted, block->tag, pointer);
    }
    if (!pool && block->site == 0) {
        return treering_alloc(world->allocator, wanted.device, wanted.size_bytes, wanted.stream,
                              pointer);
    }
    return treering_alloc_request(world->allocator, &wanted, pointer);
}

static void begin_request(struct worker *worker, struct block *block) {
    worker->subject.block = block;
    worker->subject.event_count = 0;
    worker->subject.unfinished.count = 0;
    model_subject = &worker->subject;
}

static void end_request(struct worker *worker, bool succeeded) {
    model_subject = NULL;
    REQUIRE(worker->subject.event_count == (succeeded && worker->world->plan.observed),
            "a request that %s was announced %u times", succeeded ? "succeeded" : "failed",
            worker->subject.event_count);
}

static void note_if_spilled(struct worker *worker, struct block *block) {
    int device = 0;
    treering_span span;
    MUST(treering_find(worker->world->allocator, (void *)block->pattern.address, &device, &span));
    if (span.state == TREERING_SPAN_SPILLED) {
        REQUIRE(!block->pool, "a pool's block has spilled");
        block->place = ON_HOST;
        block->tag = TREERING_NO_TAG;
        worker->spill_count++;
    }
}

bool allocate_block(struct worker *worker, struct block *block, const struct own_pool *pool,
                    uint64_t claimed_address) {
    struct world *world = worker->world;
    void *pointer = NULL;
    treering_status status;
    block->pattern.address = claimed_address;
    block->earliest_generation = world->ticks_finished;
    begin_request(worker, block);
    ATTEMPT(status, request(world, block, pool, &pointer));
    end_request(worker, status == TREERING_OK);
    block->latest_generation = world->ticks_begun;
    if (status == TREERING_OUT_OF_MEMORY || (status != TREERING_OK && gpu.lost)) {
        require_spill_exhausted(world, block);
        return false;
    }
    require_ok(status, claimed_address ? "treering_pool_claim" : "treering_alloc");
    uint64_t address = (uint64_t)pointer;
    REQUIRE(address != 0 && address % TREERING_ALIGNMENT == 0 &&
                (!world->plan.observed || address == block->pattern.address),
            "a request returned the address %#" PRIx64, address);
    block->pattern.address = address;
    worker->allocation_count++;
    if (world->plan.spill_bytes) {
        note_if_spilled(worker, block);
    }
    require_ordered(block, &worker->subject.unfinished);
    lane_fill(block->lanes[0].lane, &block->pattern);
    if (world->follower) {
        MUST(treering_ledger_add(world->follower, block->device, pointer, block->requested_bytes,
                                 block->site));
    }
    return true;
}

void free_block(struct worker *worker, struct block *block) {
    struct world *world = worker->world;
    void *pointer = (void *)block->pattern.address;
    for (size_t i = 0; i < MAX_BLOCK_LANES; i++) {
        const struct block_lane *user = &block->lanes[i];
        worker->subject.last_uses[i] =
            i < block->lane_count && block->place != PAUSED
                ? lane_check(user->lane, user->opening, user->reads ? &block->pattern : NULL)
                : (struct mark){0};
    }
    if (world->follower) {
        MUST(treering_ledger_remove(world->follower, block->device, pointer));
    }
    begin_request(worker, block);
    MUST(treering_free(world->allocator, pointer));
    end_request(worker, true);
}

void append_block(struct blocks *blocks, const struct block *block) {
    blocks->items =
        must_reserve(blocks->items, &blocks->capacity, blocks->count + 1, sizeof *block);
    blocks->items[blocks->count++] = *block;
}

void hold_block(struct worker *worker, const struct block *block) {
    append_block(&worker->blocks, block);
    worker->held_bytes[block->device] += block->requested_bytes;
}

struct block take_held_block(struct worker *worker, size_t index) {
    struct block block = worker->blocks.items[index];
    worker->blocks.items[index] = worker->blocks.items[--worker->blocks.count];
    worker->held_bytes[block.device] -= block.requested_bytes;
    return block;
}

void free_held_block(struct worker *worker, size_t index) {
    struct block block = take_held_block(worker, index);
    free_block(worker, &block);
}

static size_t choose_victim(struct worker *worker) {
    enum victim_order order = worker->world->phase.victim_order;
    bool newest =
        order == FREE_NEWEST || (order == FREE_NEWEST_OFTEN && !one_in(worker->choices, 8));
    return newest ? worker->blocks.count - 1 : choose(worker->choices, worker->blocks.count);
}

static void start_freeing(struct worker *worker) {
    size_t most = smaller(worker->blocks.count + 1, worker->world->phase.most_frees_due);
    worker->frees_due = 1 + choose(worker->choices, most);
}

/* Like a training step, a worker tends to fill its budget and then to give some of it back. */
static bool wants_to_free(struct worker *worker, int device) {
    const struct phase *phase = &worker->world->phase;
    bool full = worker->held_bytes[device] >= phase->budget_bytes ||
                worker->blocks.count >= phase->budget_blocks;
    if (phase->steady) {
        return full;
    }
    if (full) {
        start_freeing(worker);
    }
    return worker->blocks.count > 0 && one_in(worker->choices, 4) == (worker->frees_due == 0);
}

void allocate_or_free(struct worker *worker) {
    const struct phase *phase = &worker->world->phase;
    int device = choose_device(worker);
    if (wants_to_free(worker, device)) {
        worker->frees_due -= worker->frees_due > 0;
        free_held_block(worker, choose_victim(worker));
        return;
    }
    struct lane *lane = choose_lane(worker, device);
    struct block block = plan_block(worker, lane, sizes_draw(&phase->sizes, worker->choices), NULL);
    worker->frees_due = smaller(worker->frees_due, worker->blocks.count);
    if (allocate_block(worker, &block, NULL, 0)) {
        hold_block(worker, &block);
    } else {
        start_freeing(worker);
    }
}

/* Asks for all that the model says is left, which must not be refused. */
void allocate_exact_fit(struct worker *worker) {
    int device = choose_device(worker);
    if (!worker->world->plan.observed) {
        return;
    }
    uint64_t size_bytes = model_available_bytes(&worker->world->model, device);
    struct block block = plan_block(worker, choose_lane(worker, device), size_bytes, NULL);
    if (size_bytes > 0 && allocate_block(worker, &block, NULL, 0)) {
        free_block(worker, &block);
    }
}

void record_on_another_lane(struct worker *worker) {
    if (worker->blocks.count > 0) {
        record_block_on_another_lane(worker, &worker->blocks.items[choose_victim(worker)]);
    }
}

void record_block_on_another_lane(struct worker *worker, struct block *block) {
    struct world *world = worker->world;
    struct lane *lane =
        choose_lane(worker, one_in(worker->choices, 4) ? choose_device(worker) : block->device);
    size_t slot = 0;
    while (slot < MAX_BLOCK_LANES && slot < block->lane_count &&
           (block->lanes[slot].lane != lane || block->lanes[slot].opening != lane->opening)) {
        slot++;
    }
    if (slot == MAX_BLOCK_LANES) {
        return;
    }
    MUST(treering_record_stream(world->allocator, (void *)block->pattern.address, lane->device,
                                lane->stream, lane->permanent));
    if (slot == block->lane_count) {
        block->lane_count++;
        bool reads = lane->device == block->device ||
                     (world->model.devices[block->device].accessible_devices >> lane->device & 1 &&
                      !world->plan.backed_pools);
        block->lanes[slot] = (struct block_lane){lane, lane->opening, reads};
        lane_follow(lane, block->lanes[0].lane);
        lane_check(lane, lane->opening, reads ? &block->pattern : NULL);
    }
}

/* Destroys a stream that has work queued and blocks live. Its successor may get its handle. */
void replace_transient_lane(struct worker *worker) {
    int device = choose_device(worker);
    int *open = &worker->open_lane[device];
    lane_close(&worker->transient_lanes[device][*open]);
    *open = (*open + 1) % TRANSIENT_LANES;
    lane_open(&worker->transient_lanes[device][*open]);
}

void tick(struct worker *worker) {
    struct world *world = worker->world;
    uint32_t finished = world->ticks_finished;
    world->ticks_begun++;
    uint32_t generation = treering_tick(world->allocator);
    REQUIRE(generation > finished && generation <= world->ticks_begun,
            "tick number %" PRIu32 " returned generation %" PRIu32, finished + 1, generation);
    if (world->follower) {
        treering_ledger_tick(world->follower);
    }
    world->ticks_finished++;
    world->turn_unknown = world->phase.threaded;
    if (!world->phase.threaded) {
        model_tick(&world->model);
    }
}

void find_block(struct worker *worker) {
    if (worker->blocks.count == 0) {
        return;
    }
    const struct block *block = &worker->blocks.items[choose_victim(worker)];
    uint64_t offset_bytes =
        one_in(worker->choices, 4) ? choose(worker->choices, block->requested_bytes) : 0;
    int device = -1;
    treering_span span;
    MUST(treering_find(worker->world->allocator, (void *)(block->pattern.address + offset_bytes),
                       &device, &span));
    REQUIRE(device == block->device && span_describes(&span, block),
            "treering_find is wrong about byte %" PRIu64 " of the block at %#" PRIx64, offset_bytes,
            block->pattern.address);
}
