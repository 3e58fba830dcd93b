/* One allocator, for a very long time. What it holds varies with the phase, which would hide a
 * slow leak, so after each tenth of the run it is also emptied and measured at rest. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "failure.h"
#include "run.h"

enum { PARTS = 10, PHASE_OPERATIONS = 5000 };
/* A shorter run is still meeting new kinds of phase in its second half. */
enum { LEAST_JUDGED_OPERATIONS = 10000000 };
enum resource { HOST_KIB, PROCESS_KIB, HANDLES, MAPPINGS, ADDRESS_MIB, EVENTS, RESOURCE_COUNT };

static const struct {
    const char *name;
    uint64_t slack; /* growth that is too small to mean anything */
} resources[] = {
    [HOST_KIB] = {"host KiB", 1024},       [PROCESS_KIB] = {"process KiB", 64 << 10},
    [HANDLES] = {"handles", 32},           [MAPPINGS] = {"mappings", 256},
    [ADDRESS_MIB] = {"address MiB", 4096}, [EVENTS] = {"events", 2048},
};

struct usage {
    uint64_t of[RESOURCE_COUNT];
};

static struct usage measure(struct world *world) {
    struct rusage process;
    getrusage(RUSAGE_SELF, &process);
    struct usage usage = {
        {[HOST_KIB] = core_host_bytes() >> 10, [PROCESS_KIB] = process.ru_maxrss}};
    if (gpu.controlled) {
        treering_sim_counts counts = gpu.treering_sim_get_counts();
        usage.of[HANDLES] = counts.live_handles;
        usage.of[MAPPINGS] = counts.live_mappings;
        usage.of[ADDRESS_MIB] = counts.reserved_address_bytes / MIB;
        usage.of[EVENTS] = counts.live_events;
        return usage;
    }
    for (int device = 0; device < world->plan.device_count; device++) {
        treering_stats stats;
        MUST(treering_get_stats(world->allocator, device, &stats));
        usage.of[HANDLES] += stats.pages[TREERING_ALL].current;
        usage.of[ADDRESS_MIB] += stats.address_space_bytes / MIB;
    }
    return usage;
}

static void keep_most(struct usage *most, struct usage usage) {
    for (int i = 0; i < RESOURCE_COUNT; i++) {
        most->of[i] = larger(most->of[i], usage.of[i]);
    }
}

static void print_row(int part, const char *when, struct usage usage) {
    fprintf(stderr, "%5d %-8s", part + 1, when);
    for (int i = 0; i < RESOURCE_COUNT; i++) {
        fprintf(stderr, "%13" PRIu64, usage.of[i]);
    }
    fputc('\n', stderr);
}

static void require_level(const char *when, const struct usage halves[2]) {
    for (int i = 0; i < RESOURCE_COUNT; i++) {
        uint64_t first = halves[0].of[i];
        REQUIRE(halves[1].of[i] <= first + first / 4 + resources[i].slack,
                "%s %s grew from %" PRIu64 " in the first half to %" PRIu64 " in the second",
                resources[i].name, when, first, halves[1].of[i]);
    }
}

void run_soak(struct run *run) {
    const struct plan plan = {.seed = run->seed,
                              .device_count = 2,
                              .worker_count = 2,
                              .capacity_bytes = 256 * MIB,
                              .queue_depth = 1000,
                              .check_interval = 1024,
                              .observed = true,
                              .backed_pools = true};
    failure_set_recipe("Repeat it with: %s --soak --seed %" PRIu64 " --operations %" PRIu64 "\n",
                       run->command, run->seed, run->operations);
    struct world *world = world_create(&plan, (struct choices){.state = run->seed});
    struct usage busy[2] = {0};
    struct usage emptied[2] = {0};
    fprintf(stderr, "%5s %-8s", "tenth", "");
    for (int i = 0; i < RESOURCE_COUNT; i++) {
        fprintf(stderr, "%13s", resources[i].name);
    }
    fputc('\n', stderr);
    for (int part = 0; part < PARTS; part++) {
        struct usage most = {0};
        while (run_fraction_done(run) * PARTS < part + 1) {
            phase_draw(world, PHASE_OPERATIONS, run->threading);
            phase_run(world, &run->tally);
            keep_most(&most, measure(world));
            run_show_progress(run);
        }
        world_drain(world);
        print_row(part, "at most", most);
        print_row(part, "emptied", measure(world));
        keep_most(&busy[part * 2 / PARTS], most);
        keep_most(&emptied[part * 2 / PARTS], measure(world));
    }
    if (run->operations >= LEAST_JUDGED_OPERATIONS) {
        require_level("at most", busy);
        require_level("of the emptied allocator", emptied);
    } else {
        fprintf(stderr, "Too short to judge whether these level off: that takes %d operations.\n",
                LEAST_JUDGED_OPERATIONS);
    }
    world_destroy(world, &run->tally);
}
