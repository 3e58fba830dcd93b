#include "run.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "failure.h"

static double fraction(double done, uint64_t wanted) {
    return wanted ? done / (double)wanted : 0;
}

double run_fraction_done(const struct run *run) {
    const double fractions[] = {fraction(now_seconds() - run->started_seconds, run->seconds),
                                fraction((double)run->tally.operations, run->operations),
                                fraction((double)run->tally.worlds, run->rounds)};
    double most = 0;
    for (size_t i = 0; i < COUNT_OF(fractions); i++) {
        most = fractions[i] > most ? fractions[i] : most;
    }
    return most < 1 ? most : 1;
}

void run_show_progress(struct run *run) {
    bool terminal = isatty(STDERR_FILENO);
    double elapsed_seconds = now_seconds() - run->started_seconds;
    if (elapsed_seconds - run->reported_seconds >= (terminal ? 0.25 : 15)) {
        run->reported_seconds = elapsed_seconds;
        fprintf(stderr, "%3.0f%%  %.0f s  %" PRIu64 " operations%s", 100 * run_fraction_done(run),
                elapsed_seconds, run->tally.operations, terminal ? "\033[K\r" : "\n");
    }
}

void run_print_summary(const struct run *run, bool as_json) {
    const struct tally *tally = &run->tally;
    const struct {
        const char *key, *words;
        uint64_t count;
    } rows[] = {
        {"seed", "seed", run->seed},
        {"operations", "operations", tally->operations},
        {"threaded_operations", "  on several threads", tally->threaded_operations},
        {"allocations", "blocks", tally->allocations},
        {"stitched_allocations", "  stitched", tally->stitched_allocations},
        {"spilled_allocations", "  spilled", tally->spills},
        {"paused_blocks", "pauses of a block", tally->paused_blocks},
        {"judged_refusals", "refusals proved necessary", tally->judged_refusals},
        {"audits", "audits", tally->audits},
        {"allocators", "allocators", tally->worlds},
        {"cpu_seconds", "CPU seconds", (uint64_t)(clock() / CLOCKS_PER_SEC)},
    };
    if (as_json) {
        printf("{\"passed\": true, \"simulated\": %s", gpu.simulated ? "true" : "false");
    } else {
        printf("Passed, on %s.%20s\n", gpu.simulated ? "the simulated device" : "the GPU", "");
    }
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        printf(as_json ? ", \"%s\": %" PRIu64 : "  %-28s%12" PRIu64 "\n",
               as_json ? rows[i].key : rows[i].words, rows[i].count);
    }
    fputs(as_json ? "}\n" : "", stdout);
}

static void run_round(struct run *run, uint64_t seed) {
    struct choices choices = {.state = seed};
    struct plan plan = plan_draw(&choices);
    plan_add_features(&plan, plan.seed / 4 % 2 ? (unsigned)plan.seed / 8 % 4 : 0);
    plan.deadline_seconds = run->seconds ? run->started_seconds + (double)run->seconds : 0;
    enum threading threading = run->threading;
    if (threading == THREADS_MOSTLY) {
        plan.worker_count = (int)larger(plan.worker_count, 2);
    } else if (one_in(&choices, 2) || plan.worker_count == 1) {
        threading = THREADS_NEVER;
    }
    bool threads = threading != THREADS_NEVER;
    failure_set_recipe(
        "Seed %" PRIu64 ": flags %u, %d devices of %" PRIu64
        " MiB, %s.\nRepeat it with: %s --seed %" PRIu64 " --rounds 1\n",
        seed, plan.flags, plan.device_count, plan.capacity_bytes / MIB,
        threads ? "several threads, whose timing the seed does not fix" : "one thread",
        run->command, seed);
    struct world *world = world_create(&plan, choices);
    for (uint64_t left = 2 + choose(&world->choices, 12); left > 0; left--) {
        phase_draw(world, (uint64_t)100 << choose(&world->choices, 6), threading);
        phase_run(world, &run->tally);
        run_show_progress(run);
    }
    /* Otherwise the allocator is destroyed with blocks live and work queued. */
    if (one_in(&world->choices, 2)) {
        world_drain(world);
    }
    world_destroy(world, &run->tally);
}

void run_rounds(struct run *run) {
    for (uint64_t seed = run->seed; run_fraction_done(run) < 1; seed++) {
        run_round(run, seed);
    }
}
