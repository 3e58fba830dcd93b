/* Setting a world up, and proving at its end that nothing was lost. */
#include "world.h"

#include <inttypes.h>
#include <stdlib.h>
#include <treering/spill.h>

#include "failure.h"
#include "operations.h"

struct plan plan_draw(struct choices *choices) {
    static const unsigned flags[] = {0,
                                     0,
                                     TREERING_SHARED_PAGES,
                                     TREERING_SHARED_PAGES,
                                     TREERING_SHARED_PAGES | TREERING_NO_SHARED_PAGES,
                                     TREERING_NO_STITCHING};
    static const uint64_t capacities_mib[] = {64, 16, 64, 126, 256, 256, 1024, 4096};
    static const uint32_t queue_depths[] = {1000, 1000, 64, 4, 0};
    struct plan plan = {0};
    plan.seed = choose(choices, 1 << 16);
    plan.flags = CHOOSE_FROM(choices, flags);
    plan.device_count = one_in(choices, 3) ? 2 + (int)choose(choices, MAX_DEVICES - 1) : 1;
    plan.worker_count = 1 + (int)choose(choices, MAX_WORKERS);
    plan.capacity_bytes = CHOOSE_FROM(choices, capacities_mib) * MIB;
    plan.queue_depth = CHOOSE_FROM(choices, queue_depths);
    plan.check_interval = (uint64_t)4 << choose(choices, 8);
    plan.observed = !one_in(choices, 5);
    plan.followed = one_in(choices, 3);
    plan.backed_pools = one_in(choices, 3);
    plan.exports = one_in(choices, 4);
    plan.random_faults = one_in(choices, 3) && gpu.controlled;
    plan.rdma_fails = one_in(choices, 8);
    /* Rare on the simulator, where thousands of pages make every operation slow. */
    if (one_in(choices, gpu.simulated ? 32 : 6)) {
        plan.capacity_bytes = gpu.controlled ? (uint64_t)80 << 30 : 0;
    }
    return plan;
}

void plan_add_features(struct plan *plan, unsigned features) {
    plan->tags = features & 1;
    plan->exports &= !plan->tags; /* With them, blocks are not filled whole. */
    plan->spill_bytes = features & 2 ? (8 * MIB) << plan->seed / 32 % 4 : 0;
}

static treering_sim_vmm vmm_mode(const struct plan *plan) {
    if (plan->rdma_fails) {
        return TREERING_SIM_VMM_RDMA_FAILS;
    }
    return plan->seed % 4 == 0 ? TREERING_SIM_VMM_NOT_READY : TREERING_SIM_VMM_WORKS;
}

static void start_driver(struct plan *plan) {
    if (gpu.controlled) {
        treering_sim_config config = gpu.treering_sim_default_config();
        config.capacity_bytes = plan->capacity_bytes;
        config.address_space_bytes = plan->address_space_bytes;
        config.seed = plan->seed;
        config.queue_depth = plan->queue_depth;
        config.device_count = plan->device_count;
        config.vmm = vmm_mode(plan);
        config.peer_access = true;
        gpu.treering_sim_reset(&config);
    }
    gpu.fills_are_slow = gpu.simulated && plan->exports;
    const char *problem = gpu_start();
    REQUIRE(!problem, "the driver did not start: %s", problem);
    plan->device_count = (int)smaller(plan->device_count, gpu.device_count);
}

static void create_lanes(struct world *world, int device) {
    for (int i = 0; i < SHARED_LANES; i++) {
        lane_create(&world->shared_lanes[device][i], device,
                    i == 0 ? LANE_DEFAULT_STREAM : LANE_PERMANENT);
    }
    for (int index = 0; index < world->plan.worker_count; index++) {
        struct worker *worker = &world->workers[index];
        for (int i = 0; i < TRANSIENT_LANES; i++) {
            lane_create(&worker->transient_lanes[device][i], device, LANE_TRANSIENT);
        }
        lane_open(&worker->transient_lanes[device][0]);
        lane_create(&worker->replay_lanes[device], device, LANE_PERMANENT);
        lane_create(&worker->graph_lanes[device], device, LANE_PERMANENT);
        worker->graph_lanes[device].permanent = index % 2 == 0; /* The promise is optional. */
    }
}

static void each_lane(struct world *world, void (*visit)(struct lane *)) {
    for (int device = 0; device < world->plan.device_count; device++) {
        for (int i = 0; i < SHARED_LANES; i++) {
            visit(&world->shared_lanes[device][i]);
        }
        for (int index = 0; index < world->plan.worker_count; index++) {
            for (int i = 0; i < TRANSIENT_LANES; i++) {
                visit(&world->workers[index].transient_lanes[device][i]);
            }
            visit(&world->workers[index].replay_lanes[device]);
            visit(&world->workers[index].graph_lanes[device]);
        }
    }
}

struct world *world_create(const struct plan *plan, struct choices choices) {
    struct world *world = must_allocate(1, sizeof *world);
    world->plan = *plan;
    world->choices = choices;
    world->ceiling_bytes =
        gpu.controlled || !plan->capacity_bytes ? SIZE_MAX : plan->capacity_bytes;
    start_driver(&world->plan);
    model_init(&world->model, plan->flags);
    injection_excuse_refusals(plan->address_space_bytes != 0);
    for (int index = 0; index < plan->worker_count; index++) {
        world->workers[index].world = world;
        world->workers[index].index = index;
        world->workers[index].choices = &world->choices;
    }
    MUST(treering_create(plan->flags, &world->allocator));
    if (plan->observed) {
        MUST(treering_add_observer(world->allocator, model_observe, &world->model));
    }
    if (plan->followed) {
        MUST(treering_ledger_create(&world->follower));
    }
    for (int device = 0; device < world->plan.device_count; device++) {
        create_lanes(world, device);
        set_limit(world, device, SIZE_MAX);
    }
    for (int index = 0; index < plan->worker_count && plan->tags; index++) {
        create_tags(&world->workers[index]);
    }
    if (plan->spill_bytes) {
        MUST(treering_set_spill_limit(world->allocator, plan->spill_bytes));
    }
    /* A real host's room is not known, and its driver may have no host pages. */
    world->host_may_be_short = !gpu.simulated;
    world->own_pinned_bytes = gpu.controlled ? gpu.treering_sim_pinned_bytes() : 0;
    if (plan->capacity_bytes == 0) {
        world->plan.capacity_bytes = gpu_free_bytes(0);
    }
    return world;
}

void world_free_all(struct world *world) {
    for (int index = 0; index < world->plan.worker_count; index++) {
        struct worker *worker = &world->workers[index];
        discard_graph(worker);
        free_tagged_blocks(worker);
        while (worker->blocks.count > 0) {
            free_held_block(worker, worker->blocks.count - 1);
        }
        for (int i = 0; i < WORKER_POOLS; i++) {
            release_pool(worker, &worker->pools[i]);
        }
    }
}

void world_drain(struct world *world) {
    world_free_all(world);
    injection_forget();
    for (int device = 0; device < world->plan.device_count; device++) {
        treering_stats stats;
        MUST(treering_trim(world->allocator, device));
        MUST(treering_get_stats(world->allocator, device, &stats));
        REQUIRE(stats.reserved_bytes[TREERING_ALL].current == 0,
                "%" PRIu64 " bytes are still reserved after everything was freed and trimmed",
                stats.reserved_bytes[TREERING_ALL].current);
        REQUIRE(stats.spill_reserved_bytes == 0, "host pages are left after a trim");
    }
    each_lane(world, lane_verify);
    audit(world);
    if (gpu.controlled) {
        treering_sim_counts counts = gpu.treering_sim_get_counts();
        REQUIRE(counts.live_handles == 0 && counts.live_mappings == 0,
                "%" PRIu64 " handles and %" PRIu64 " mappings are lost: the heap is empty",
                counts.live_handles, counts.live_mappings);
    }
}

static void require_nothing_left(void) {
    REQUIRE(core_host_bytes() == 0, "%" PRIu64 " bytes of host memory are lost", core_host_bytes());
    gpu_require_no_violation();
    if (!gpu.controlled || gpu.lost) {
        return;
    }
    REQUIRE(gpu.treering_sim_pinned_bytes() == 0, "pinned memory is lost after treering_destroy");
    treering_sim_counts counts = gpu.treering_sim_get_counts();
    REQUIRE(!(counts.live_handles | counts.live_mappings | counts.live_reservations |
              counts.live_allocations | counts.physical_bytes | counts.live_events),
            "lost after treering_destroy: %" PRIu64 " handles, %" PRIu64 " mappings, %" PRIu64
            " address ranges, %" PRIu64 " segments, %" PRIu64 " bytes and %" PRIu64 " events",
            counts.live_handles, counts.live_mappings, counts.live_reservations,
            counts.live_allocations, counts.physical_bytes, counts.live_events);
}

void bank_totals(struct world *world, int device) {
    treering_stats stats;
    MUST(treering_get_stats(world->allocator, device, &stats));
    world->has_been_full[device] |= stats.retries > 0;
    world->stitched_allocations += stats.stitched_allocations;
}

void world_destroy(struct world *world, struct tally *tally) {
    injection_forget();
    for (int device = 0; device < world->plan.device_count; device++) {
        bank_totals(world, device);
        tally->judged_refusals += world->model.devices[device].judged_refusals;
    }
    tally->stitched_allocations += world->stitched_allocations;
    treering_remove_observer(world->allocator, model_observe, &world->model);
    treering_destroy(world->allocator);
    if (world->follower) {
        treering_ledger_destroy(world->follower);
    }
    each_lane(world, lane_destroy);
    for (int index = 0; index < world->plan.worker_count; index++) {
        struct worker *worker = &world->workers[index];
        if (worker->graph) {
            CU(cuGraphExecDestroy(worker->graph));
        }
        REQUIRE(worker->backings_open == 0, "a pool's backing was never told that it is finished");
        tally->allocations += worker->allocation_count;
        tally->spills += worker->spill_count;
        tally->paused_blocks += worker->paused_block_count;
        for (int i = 0; i < GRAPH_TAG; i++) {
            free(worker->tagged_blocks[i].items);
        }
        free(worker->blocks.items);
        free(worker->graph_blocks.items);
        free(worker->subject.unfinished.items);
    }
    require_nothing_left();
    tally->worlds++;
    model_destroy(&world->model);
    free(world);
}
