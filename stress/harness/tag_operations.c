/* Blocks under a tag, pausing and resuming them, and the checks that read every byte of a block.
 *
 * Each worker has tags of its own, whose blocks no other operation picks, so it always knows which
 * of them are paused. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "failure.h"
#include "operations.h"

enum { MOST_TAGGED_BLOCKS = 12, STAMP_OFFSET_BYTES = 8, WORD_BYTES = sizeof(uint32_t) };
#define MOST_READ_BYTES (16 * MIB)

void create_tags(struct worker *worker) {
    for (int i = 0; i < WORKER_TAGS; i++) {
        struct own_tag *tag = &worker->tags[i];
        char name[32];
        snprintf(name, sizeof name, "worker %d, tag %d", worker->index, i);
        MUST(treering_tag_create(worker->world->allocator, name, &tag->handle));
        tag->worker = worker;
        tag->blocks = i == GRAPH_TAG ? &worker->graph_blocks : &worker->tagged_blocks[i];
    }
}

/* ---- Every byte ---- */

/* A stream that the allocator has never heard of, once it has caught up with the block's own. */
static struct lane *stranger_for(struct worker *worker, const struct block *block) {
    struct lane *stranger = &worker->replay_lanes[block->device];
    lane_follow(stranger, block->lanes[0].lane);
    return stranger;
}

/* A block holds one word throughout, so only these would show two of its pages swapped. */
static uint32_t stamp_at(const struct pattern *pattern, uint64_t offset_bytes) {
    return ~pattern->tag + (uint32_t)(offset_bytes / MIB);
}

static void stamp(struct worker *worker, const struct block *block) {
    const struct pattern *pattern = &block->pattern;
    CUstream stream = stranger_for(worker, block)->stream;
    for (uint64_t at = STAMP_OFFSET_BYTES; at < pattern->size_bytes; at += MIB) {
        CU(cuMemsetD32Async(pattern->address + at, stamp_at(pattern, at), 1, stream));
    }
}

static void require_every_byte(struct worker *worker, const struct block *block, bool stamped) {
    static _Thread_local uint32_t words[MIB / WORD_BYTES];
    const struct pattern *pattern = &block->pattern;
    CUstream stream = stranger_for(worker, block)->stream;
    for (uint64_t done = 0; done < pattern->size_bytes; done += MIB) {
        size_t size_bytes = smaller(MIB, pattern->size_bytes - done);
        CU_RELAXED(cuMemcpyDtoHAsync(words, pattern->address + done, size_bytes, stream));
        CU_RELAXED(cuStreamSynchronize(stream));
        if (stamped) {
            words[STAMP_OFFSET_BYTES / WORD_BYTES] ^= stamp_at(pattern, done) ^ pattern->tag;
        }
        REQUIRE(words[0] == pattern->tag && memcmp(words, words + 1, size_bytes - WORD_BYTES) == 0,
                "data is corrupt: MiB %" PRIu64 " of the %s block at %#" PRIx64 " has changed",
                done / MIB, block->tag ? "tagged" : "spilled", pattern->address);
    }
}

/* Leaves the block as every other operation expects it. */
static void refill(struct worker *worker, const struct block *block) {
    struct lane *stranger = stranger_for(worker, block);
    lane_fill(stranger, &block->pattern);
    CU_RELAXED(cuStreamSynchronize(stranger->stream));
}

void read_spilled_block(struct worker *worker) {
    for (size_t i = worker->blocks.count; i-- > 0 && !gpu.fills_are_slow;) {
        const struct block *block = &worker->blocks.items[i];
        if (block->place == ON_HOST && block->pattern.size_bytes <= MOST_READ_BYTES) {
            require_every_byte(worker, block, false);
            return;
        }
    }
}

/* ---- Blocks ---- */

static void free_tagged_block(struct worker *worker, struct blocks *blocks, size_t index) {
    free_block(worker, &blocks->items[index]);
    blocks->items[index] = blocks->items[--blocks->count];
}

void free_tagged_blocks(struct worker *worker) {
    for (int i = 0; i < GRAPH_TAG; i++) {
        while (worker->tagged_blocks[i].count > 0) {
            free_tagged_block(worker, &worker->tagged_blocks[i], 0);
        }
    }
}

static void require_refused(struct worker *worker, const struct own_tag *tag) {
    treering_request request = {.size_bytes = 1, .device = choose_device(worker)};
    treering_status status;
    void *pointer = NULL;
    ATTEMPT(status,
            treering_alloc_tagged(worker->world->allocator, &request, tag->handle, &pointer));
    REQUIRE(status == TREERING_PAUSED, "a request under a paused tag returned status %d", status);
}

void use_tag(struct worker *worker) {
    struct own_tag *tag = &worker->tags[choose(worker->choices, GRAPH_TAG)];
    struct blocks *blocks = tag->blocks;
    size_t index = choose(worker->choices, MOST_TAGGED_BLOCKS);
    if (index < blocks->count && (tag->paused || !one_in(worker->choices, 4))) {
        free_tagged_block(worker, blocks, index);
    } else if (index < blocks->count) {
        record_block_on_another_lane(worker, &blocks->items[index]);
    } else if (tag->paused) {
        require_refused(worker, tag);
    } else {
        uint64_t size_bytes = sizes_draw(&worker->world->phase.sizes, worker->choices);
        uint64_t most_bytes = smaller(worker->world->plan.capacity_bytes / 8, MOST_READ_BYTES);
        struct lane *lane = choose_lane(worker, choose_device(worker));
        struct block block = plan_block(worker, lane, 1 + (size_bytes - 1) % most_bytes, NULL);
        block.tag = tag->handle;
        if (!allocate_block(worker, &block, NULL, 0)) {
            return;
        }
        block.place == ON_HOST ? hold_block(worker, &block) : append_block(blocks, &block);
    }
}

/* ---- Pausing and resuming ---- */

struct move {
    struct world *world;
    treering_tag handle;                             /* what the allocator is asked for */
    struct own_tag *tags[MAX_WORKERS * WORKER_TAGS]; /* those that it should change */
    size_t count;
    bool pausing, keep;
};

#define FOR_EACH_BLOCK(block, tag)                                                            \
    for (struct block *block = (tag)->blocks->items; /* NOLINT(bugprone-macro-parentheses) */ \
         (tag)->blocks->count > 0 && (block) < (tag)->blocks->items + (tag)->blocks->count;   \
         (block)++)

/* A graph fills and checks its own blocks. */
static bool is_stamped(const struct own_tag *tag) {
    return tag != &tag->worker->tags[GRAPH_TAG];
}

static treering_status call_once(const struct move *move) {
    treering_allocator *allocator = move->world->allocator;
    return move->pausing
               ? treering_pause(allocator, move->handle, move->keep ? 0 : TREERING_PAUSE_DISCARD)
               : treering_resume(allocator, move->handle);
}

/* Pages of the tags may come and go during the call, whether or not it succeeds. */
static treering_status call(const struct move *move) {
    struct world *world = move->world;
    struct subject subject = {0};
    for (size_t i = 0; i < move->count; i++) {
        subject.moving_tags |= 1u << move->tags[i]->handle;
    }
    treering_status status;
    bool again;
    do {
        model_subject = &subject;
        injection_arm();
        status = call_once(move);
        again = injection_disarm(status);
        model_subject = NULL;
        if (status != TREERING_OK && world->plan.observed) {
            model_adopt_history(&world->model, world->allocator, world->plan.device_count);
        }
    } while (again);
    return status;
}

static uint64_t needed_bytes(const struct move *move, int device) {
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < move->count; i++) {
        treering_tag_stats stats;
        MUST(treering_get_tag_stats(move->world->allocator, device, move->tags[i]->handle, &stats));
        REQUIRE(stats.paused == move->tags[i]->paused, "a failed call left a tag half changed");
        size_bytes += stats.page_bytes;
    }
    return size_bytes;
}

static void require_excuse(const struct move *move, treering_status status) {
    struct world *world = move->world;
    bool may_be_full = !world->plan.observed || injection_excuses_refusal();
    for (int device = 0; device < world->plan.device_count; device++) {
        uint64_t size_bytes = needed_bytes(move, device);
        may_be_full = may_be_full || size_bytes > model_available_bytes(&world->model, device);
    }
    bool excused = (status == TREERING_BUSY && world->phase.threaded) ||
                   (status == TREERING_OUT_OF_HOST_MEMORY && move->pausing && move->keep &&
                    world->host_may_be_short) ||
                   (status == TREERING_OUT_OF_MEMORY && !move->pausing && may_be_full);
    if (!excused) {
        require_ok(status, move->pausing ? "treering_pause" : "treering_resume");
    }
}

/* Work is left queued on the blocks' own streams and on a stranger, for the pause to wait for. */
static void use_before_pausing(struct own_tag *tag) {
    FOR_EACH_BLOCK(block, tag) {
        for (size_t i = 0; i < block->lane_count; i++) {
            const struct block_lane *user = &block->lanes[i];
            lane_check(user->lane, user->opening, user->reads ? &block->pattern : NULL);
        }
        stamp(tag->worker, block);
    }
}

static void check_and_refill(struct own_tag *tag) {
    FOR_EACH_BLOCK(block, tag) {
        if (tag->has_contents) {
            require_every_byte(tag->worker, block, true);
        }
        refill(tag->worker, block);
    }
}

static void note_moved(struct world *world, struct own_tag *tag) {
    tag->paused = !tag->paused;
    FOR_EACH_BLOCK(block, tag) {
        block->place = tag->paused ? PAUSED : ON_DEVICE;
        tag->worker->paused_block_count += tag->paused;
        if (world->plan.observed) {
            model_move(&world->model, block);
        }
    }
    REQUIRE(!tag->paused || !world->plan.observed || !model_has_pages(&world->model, tag->handle),
            "a paused tag still has pages");
}

static void make(const struct move *move) {
    for (size_t i = 0; i < move->count && move->pausing; i++) {
        if (is_stamped(move->tags[i])) {
            use_before_pausing(move->tags[i]);
        }
    }
    treering_status status = call(move);
    if (status != TREERING_OK) {
        require_excuse(move, status);
    }
    for (size_t i = 0; i < move->count; i++) {
        struct own_tag *tag = move->tags[i];
        if (move->pausing) {
            tag->has_contents = move->keep || status != TREERING_OK;
        }
        if (status == TREERING_OK) {
            note_moved(move->world, tag);
        }
        if (!tag->paused && is_stamped(tag)) {
            check_and_refill(tag);
        }
    }
}

void pause_or_resume(struct worker *worker) {
    struct world *world = worker->world;
    if (world->phase.threaded && world->plan.observed) {
        return; /* The model is told afterwards, when other threads' events would have come. */
    }
    struct own_tag *chosen = &worker->tags[choose(worker->choices, WORKER_TAGS)];
    bool for_graph = !is_stamped(chosen);
    if (for_graph && !chosen->paused && !worker->graph && one_in(worker->choices, 4)) {
        capture_graph(worker);
    }
    bool every = !world->phase.threaded && one_in(worker->choices, 6);
    struct move move = {
        .world = world,
        .handle = every ? TREERING_EVERY_TAG : chosen->handle,
        .pausing = chosen->paused == one_in(worker->choices, 8), /* sometimes a second time */
        .keep = every || for_graph || !one_in(worker->choices, 3),
    };
    for (int index = 0; index < world->plan.worker_count; index++) {
        for (int i = 0; i < WORKER_TAGS; i++) {
            struct own_tag *tag = &world->workers[index].tags[i];
            if ((every || tag == chosen) && tag->paused != move.pausing) {
                move.tags[move.count++] = tag;
            }
        }
    }
    make(&move);
    if (for_graph) {
        replay_graph(worker); /* which also uses the memory that it has freed */
    }
}

/* ---- The host ---- */

void limit_host(struct worker *worker) {
    struct world *world = worker->world;
    world->host_may_be_short = one_in(worker->choices, 3);
    gpu.treering_sim_limit_pinned_bytes(world->host_may_be_short
                                            ? gpu.treering_sim_pinned_bytes() +
                                                  choose(worker->choices, MOST_READ_BYTES)
                                            : UINT64_MAX);
}

void require_spill_exhausted(struct world *world, const struct block *block) {
    if (!world->plan.spill_bytes || block->pool || world->phase.threaded ||
        world->host_may_be_short || injection_has_struck() || injection_excuses_refusal() ||
        world->model.capture_count || block->requested_bytes > world->plan.spill_bytes) {
        return;
    }
    uint64_t wanted_bytes = round_up(block->requested_bytes, GRANULE_BYTES);
    for (int device = 0; device < world->plan.device_count; device++) {
        treering_stats stats;
        MUST(treering_get_stats(world->allocator, device, &stats));
        wanted_bytes += stats.spill_reserved_bytes;
    }
    REQUIRE(wanted_bytes > world->plan.spill_bytes,
            "a request for %" PRIu64 " bytes was refused although it could have spilled",
            block->requested_bytes);
}
