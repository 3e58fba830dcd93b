/* Operations on a whole device, on the simulator, and calls that ought to be refused. */
#include <inttypes.h>
#include <stdlib.h>
#include <treering/share.h>
#include <unistd.h>

#include "failure.h"
#include "operations.h"

enum { MOST_SHARED_PAGES = 64 };

void trim(struct worker *worker) {
    struct world *world = worker->world;
    int device = choose_device(worker);
    if (one_in(worker->choices, 4)) {
        MUST(treering_trim_pools(world->allocator, device));
        return;
    }
    bool fault_was_due = injection_is_scheduled();
    MUST(treering_trim(world->allocator, device));
    if (world->plan.observed && !world->phase.threaded && world->model.capture_count == 0 &&
        !fault_was_due) {
        uint64_t free_bytes = model_idle_page_bytes(&world->model, device);
        REQUIRE(free_bytes == 0, "a trim left %" PRIu64 " bytes in free pages", free_bytes);
    }
}

static void add_span(void *context, const treering_span *span) {
    *(uint64_t *)context += span->size_bytes;
}

/* What a report does, here perhaps while other threads allocate. Audits check the values. */
void read_figures(struct worker *worker) {
    treering_allocator *allocator = worker->world->allocator;
    treering_ledger *ledger = treering_allocator_ledger(allocator);
    int device = choose_device(worker);
    treering_stats stats;
    treering_turn turn;
    treering_block blocks[8];
    treering_site_usage sites[8];
    treering_driver_calls calls;
    uint64_t walked_bytes = 0;
    gpu_select((int)choose(worker->choices, worker->world->plan.device_count + 1) - 1);
    MUST(treering_get_stats(allocator, device, &stats));
    MUST(treering_walk(allocator, device, add_span, &walked_bytes));
    MUST(treering_check(allocator, device));
    treering_get_driver_calls(allocator, &calls);
    treering_ledger_turn(ledger, device, &turn);
    treering_ledger_blocks(ledger, device, blocks, COUNT_OF(blocks));
    treering_ledger_sites(ledger, device, sites, COUNT_OF(sites));
    REQUIRE(stats.requested_bytes[TREERING_ALL].current + stats.spilled_bytes.current >=
                    worker->held_bytes[device] &&
                stats.active_bytes[TREERING_ALL].current <=
                    stats.reserved_bytes[TREERING_ALL].current &&
                walked_bytes >= worker->held_bytes[device] &&
                turn.live_bytes >= worker->held_bytes[device] &&
                turn.floor_bytes <= turn.live_bytes && turn.live_bytes <= turn.peak_bytes,
            "figures that were read on the way contradict each other");
}

#define REFUSED(call, expected)                                                                   \
    do {                                                                                          \
        treering_status status;                                                                   \
        ATTEMPT(status, call);                                                                    \
        REQUIRE(status == (expected), "%s returned status %d, not %s", #call, status, #expected); \
    } while (0)

static void misuse_a_block(struct worker *worker) {
    treering_allocator *allocator = worker->world->allocator;
    struct block block = take_held_block(worker, choose(worker->choices, worker->blocks.count));
    char *pointer = (char *)block.pattern.address;
    char *inside =
        pointer + (block.pattern.size_bytes > TREERING_ALIGNMENT ? TREERING_ALIGNMENT : 1);
    REFUSED(treering_free(allocator, inside), TREERING_INVALID_POINTER);
    free_block(worker, &block);
    treering_span span;
    int device;
    REFUSED(treering_free(allocator, pointer), TREERING_INVALID_POINTER);
    REFUSED(treering_record_stream(allocator, pointer, 0, NULL, true), TREERING_INVALID_POINTER);
    REFUSED(treering_find(allocator, pointer, &device, &span), TREERING_INVALID_POINTER);
}

void misuse(struct worker *worker) {
    treering_allocator *allocator = worker->world->allocator;
    int device = choose_device(worker);
    void *pointer = &device;
    REFUSED(treering_free(allocator, pointer), TREERING_INVALID_POINTER);
    REFUSED(treering_alloc(allocator, -1, 1, NULL, &pointer), TREERING_INVALID_ARGUMENT);
    MUST(treering_free(allocator, NULL));
    MUST(treering_alloc(allocator, device, 0, NULL, &pointer));
    REQUIRE(!pointer, "a request for no bytes returned an address");

    /* This size wraps to nothing when it is rounded up. */
    struct block block = plan_block(worker, choose_lane(worker, device),
                                    SIZE_MAX - choose(worker->choices, GRANULE_BYTES), NULL);
    struct subject subject = {.block = &block};
    treering_status refusal;
    model_subject = &subject;
    ATTEMPT(refusal, treering_alloc(allocator, device, block.requested_bytes, NULL, &pointer));
    model_subject = NULL;
    REQUIRE(refusal == TREERING_OUT_OF_MEMORY || refusal == TREERING_INVALID_ARGUMENT,
            "a request for nearly SIZE_MAX bytes returned status %d", refusal);
    if (worker->blocks.count > 0) {
        misuse_a_block(worker);
    }
}

void set_limit(struct world *world, int device, uint64_t limit_bytes) {
    limit_bytes = smaller(limit_bytes, world->ceiling_bytes);
    if (limit_bytes != world->model.devices[device].limit_bytes) {
        MUST(treering_set_limit(world->allocator, device, limit_bytes));
        world->model.devices[device].limit_bytes = limit_bytes;
    }
}

void change_limit(struct worker *worker) {
    int device = choose_device(worker);
    uint64_t capacity_bytes = worker->world->plan.capacity_bytes;
    set_limit(worker->world, device,
              one_in(worker->choices, 3) ? choose(worker->choices, capacity_bytes) : SIZE_MAX);
}

void reset_figures(struct worker *worker) {
    struct world *world = worker->world;
    int device = choose_device(worker);
    if (one_in(worker->choices, 3)) {
        treering_restart_all_time_peaks(world->allocator);
        if (world->follower) {
            treering_ledger_restart_peak(world->follower);
        }
        model_restart_all_time_peaks(&world->model);
    } else if (one_in(worker->choices, 2)) {
        MUST(treering_reset_peaks(world->allocator, device));
        model_reset_peaks(&world->model.devices[device]);
    } else {
        bank_totals(world, device);
        MUST(treering_reset_totals(world->allocator, device));
        model_reset_totals(&world->model.devices[device]);
    }
}

void enable_peer(struct worker *worker) {
    struct world *world = worker->world;
    int device = choose_device(worker);
    int peer = choose_device(worker);
    int possible = 0;
    if (peer != device) {
        CU(cuDeviceCanAccessPeer(&possible, peer, device));
    }
    if (possible) {
        MUST(treering_enable_peer_access(world->allocator, device, peer));
        world->model.devices[device].accessible_devices |= 1u << peer;
    }
}

/* Maps a block's pages as another process would, and reads its pattern there. */
void share_block(struct worker *worker) {
    if (worker->blocks.count == 0 || !worker->world->plan.exports) {
        return;
    }
    const struct block *block =
        &worker->blocks.items[choose(worker->choices, worker->blocks.count)];
    treering_shared_page pages[MOST_SHARED_PAGES];
    size_t page_count = 0;
    size_t offset_bytes = 0;
    treering_status status;
    ATTEMPT(status, treering_export(worker->world->allocator, (void *)block->pattern.address, pages,
                                    COUNT_OF(pages), &page_count, &offset_bytes));
    if (page_count > COUNT_OF(pages) ||
        (status == TREERING_UNSUPPORTED &&
         (worker->world->plan.backed_pools || !gpu.simulated || block->place == ON_HOST))) {
        return;
    }
    require_ok(status, "treering_export");
    treering_import *import;
    void *base;
    MUST(treering_import_open(block->device, pages, page_count, &import, &base));
    for (size_t i = 0; i < page_count; i++) {
        REQUIRE(close(pages[i].descriptor) == 0, "an exported descriptor was not open");
    }
    int peer = choose_device(worker);
    if (worker->world->model.devices[block->device].accessible_devices >> peer & 1) {
        MUST(treering_import_enable_peer_access(import, peer));
        REQUIRE(gpu_locate(block->device, (uint64_t)base).accessible_devices >> peer & 1,
                "an import is not accessible to its peer");
    }
    struct pattern imported = block->pattern;
    imported.address = (uint64_t)base + offset_bytes;
    lane_check(block->lanes[0].lane, block->lanes[0].opening, &imported);
    MUST(treering_import_close(import));
}

void verify_lane(struct worker *worker) {
    lane_verify(choose_lane(worker, choose_device(worker)));
}

/* A held stream stands for a very long kernel, which makes early reuse certain to show. */
void hold_lane(struct worker *worker) {
    struct lane *lane = choose_lane(worker, choose_device(worker));
    gpu_select(lane->device);
    gpu.treering_sim_hold_stream(lane->stream, one_in(worker->choices, 2));
}

void advance_work(struct worker *worker) {
    gpu.treering_sim_advance((uint64_t)1 << choose(worker->choices, 12));
}

void set_foreign_bytes(struct world *world, int device, uint64_t size_bytes) {
    MUST(treering_probe(world->allocator, device)); /* A first use needs a free page. */
    gpu.treering_sim_set_foreign_bytes(device, size_bytes);
}

void take_foreign_memory(struct worker *worker) {
    int device = choose_device(worker);
    uint64_t capacity_bytes = worker->world->plan.capacity_bytes;
    uint64_t size_bytes = one_in(worker->choices, 3) ? choose(worker->choices, capacity_bytes) : 0;
    set_foreign_bytes(worker->world, device, size_bytes);
}

void schedule_fault(struct worker *worker) {
    struct fault *fault = &worker->world->random_fault;
    if (worker->world->plan.random_faults) {
        *fault = (struct fault){0};
        fault->in_host = one_in(worker->choices, 8);
        fault->error = one_in(worker->choices, 2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
        fault->nth = 1 + choose(worker->choices, fault->in_host ? 2 : 16);
        fault->stays_deep = true;
        injection_schedule(fault);
    }
}
