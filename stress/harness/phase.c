/* A phase is a stretch of operations of one character, on one thread or several, and an audit.
 *
 * Each phase leaves out half or more of the rarer operations. Bugs that need many of one kind in a
 * row, or a long time without a trim, would never show in an even mix. */
#include <time.h>

#include "failure.h"
#include "operations.h"

enum needs {
    NEEDS_ONE_THREAD = 1,
    NEEDS_SIMULATOR = 2,
    NEEDS_TAGS = 4,
    NEEDS_SPILL = 8,
    NEEDS_HOST = 16
};

enum { STEADY_OPERATION_KINDS = 2, STEADY_OPERATIONS = 20000 };

/* The first is part of every phase, and the first two are all that a steady one has. */
static const struct {
    operation *run;
    uint32_t weight;
    unsigned needs;
} operations[] = {
    {allocate_or_free, 4000, 0},
    {tick, 40, 0},
    {record_on_another_lane, 400, 0},
    {use_pool, 100, 0},
    {find_block, 20, 0},
    {replace_transient_lane, 20, 0},
    {claim_in_pool, 10, 0},
    {replay_graph, 10, 0},
    {verify_lane, 6, 0},
    {capture_graph, 4, 0},
    {discard_graph, 4, 0},
    {trim, 4, 0},
    {read_figures, 4, 0},
    {hold_lane, 20, NEEDS_SIMULATOR},
    {advance_work, 20, NEEDS_SIMULATOR},
    {schedule_fault, 40, NEEDS_SIMULATOR | NEEDS_ONE_THREAD},
    {take_foreign_memory, 4, NEEDS_SIMULATOR | NEEDS_ONE_THREAD},
    {allocate_exact_fit, 4, NEEDS_ONE_THREAD},
    {change_limit, 4, NEEDS_ONE_THREAD},
    {misuse, 4, NEEDS_ONE_THREAD},
    {share_block, 4, NEEDS_ONE_THREAD},
    {reset_figures, 2, NEEDS_ONE_THREAD},
    {enable_peer, 2, NEEDS_ONE_THREAD},
    {use_tag, 1200, NEEDS_TAGS},
    {pause_or_resume, 160, NEEDS_TAGS},
    {read_spilled_block, 40, NEEDS_SPILL},
    {limit_host, 10, NEEDS_SIMULATOR | NEEDS_ONE_THREAD | NEEDS_HOST},
};

_Static_assert(COUNT_OF(operations) <= MAX_OPERATION_KINDS, "each operation needs a weight");

static void draw_weights(struct phase *phase, struct choices *choices, const struct plan *plan) {
    unsigned lacking = (phase->threaded ? NEEDS_ONE_THREAD : 0) |
                       (gpu.controlled ? 0 : NEEDS_SIMULATOR) | (plan->tags ? 0 : NEEDS_TAGS) |
                       (plan->spill_bytes ? 0 : NEEDS_SPILL) |
                       (plan->tags || plan->spill_bytes ? 0 : NEEDS_HOST);
    uint64_t sparseness = one_in(choices, 2) ? 2 : 6;
    uint32_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        bool possible = !(operations[i].needs & lacking);
        if (possible && plan->dense) {
            sum += 3 + operations[i].weight / 32;
        } else if (possible &&
                   (i == 0 || operations[i].needs & NEEDS_TAGS || one_in(choices, sparseness))) {
            sum += operations[i].weight;
        }
        phase->weights[i] = sum;
    }
}

/* Otherwise these pile up, and most requests of a long run would be refused. */
static void lift_restrictions(struct world *world) {
    for (int device = 0; device < world->plan.device_count; device++) {
        set_limit(world, device, SIZE_MAX);
        if (gpu.controlled) {
            gpu.treering_sim_set_foreign_bytes(device, 0);
        }
    }
}

static void start_afresh(struct world *world) {
    world_free_all(world);
    for (int device = 0; device < world->plan.device_count; device++) {
        MUST(treering_trim(world->allocator, device));
    }
}

/* A job that never repeats a size, and never runs out or trims. Only that fills the view cache. */
static void make_steady(struct world *world) {
    struct phase *phase = &world->phase;
    lift_restrictions(world);
    start_afresh(world);
    phase->operation_count = STEADY_OPERATIONS;
    phase->sizes.mix = SIZES_ACTIVATIONS;
    phase->sizes.capacity_bytes = 1024 * MIB;
    phase->budget_bytes = 3072 * MIB / world->plan.worker_count;
    phase->budget_blocks = SIZE_MAX;
    phase->steady = true;
    phase->victim_order = FREE_RANDOM;
    phase->lane_count = 1;
    phase->first_lane = (int)choose(&world->choices, SHARED_LANES);
    uint32_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(operations); i++) {
        sum += i < STEADY_OPERATION_KINDS ? operations[i].weight : 0;
        phase->weights[i] = sum;
    }
}

void phase_draw(struct world *world, uint64_t operation_count, enum threading threading) {
    static const uint64_t fill_percents[] = {80, 25, 50, 65, 90, 120};
    static const size_t block_counts[] = {64, 16, 256, 256, 2048};
    struct choices *choices = &world->choices;
    const struct plan *plan = &world->plan;
    struct phase *phase = &world->phase;
    if (!plan->dense && !one_in(choices, 4)) {
        lift_restrictions(world);
        if (one_in(choices, 2)) {
            start_afresh(world);
        }
    }
    phase->steady = false;
    phase->operation_count = operation_count;
    enum size_mix mix = one_in(choices, 4) ? SIZES_ACTIVATIONS : choose(choices, SIZE_MIX_COUNT);
    sizes_init(&phase->sizes, mix, plan->capacity_bytes, choices);
    phase->budget_bytes =
        plan->capacity_bytes * CHOOSE_FROM(choices, fill_percents) / 100 / plan->worker_count;
    phase->budget_blocks = CHOOSE_FROM(choices, block_counts);
    phase->most_frees_due = one_in(choices, 3) ? SIZE_MAX : 3;
    phase->victim_order = choose(choices, VICTIM_ORDER_COUNT);
    phase->first_lane = (int)choose(choices, SHARED_LANES + 1);
    phase->lane_count = 1 + (int)choose(choices, SHARED_LANES + 1);
    phase->threaded = threading != THREADS_NEVER && plan->worker_count > 1 &&
                      !one_in(choices, threading == THREADS_MOSTLY ? 8 : 2);
    draw_weights(phase, choices, plan);
    bool can_fill_view_cache = plan->capacity_bytes >= 4096 * MIB && plan->device_count == 1 &&
                               !(plan->flags & TREERING_NO_STITCHING);
    if (can_fill_view_cache && one_in(choices, 4)) {
        make_steady(world);
    }
}

void phase_step(struct worker *worker) {
    struct world *world = worker->world;
    const uint32_t *weights = world->phase.weights;
    uint64_t drawn = choose(worker->choices, weights[COUNT_OF(operations) - 1]);
    size_t index = 0;
    while (drawn >= weights[index]) {
        index++;
    }
    operations[index].run(worker);
    if (++worker->operation_count % world->plan.check_interval == 0) {
        gpu_require_selection_unchanged();
        for (int device = 0; device < world->plan.device_count; device++) {
            MUST(treering_check(world->allocator, device));
        }
    }
}

double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* On a GPU, one phase of filling the whole device can take minutes. */
static bool is_overdue(const struct world *world, uint64_t step) {
    double deadline_seconds = world->plan.deadline_seconds;
    return step % 32 == 0 && deadline_seconds > 0 && now_seconds() > deadline_seconds;
}

static void *run_worker(void *context) {
    struct worker *worker = context;
    struct world *world = worker->world;
    pthread_barrier_wait(&world->start_line);
    uint64_t count = world->phase.operation_count / world->plan.worker_count;
    for (uint64_t i = 0; i < count && !is_overdue(world, i); i++) {
        phase_step(worker);
    }
    return NULL;
}

/* Some blocks move on to the next worker, to be freed by a thread that did not allocate them. */
static void pass_blocks_on(struct world *world) {
    for (int index = 0; index < world->plan.worker_count; index++) {
        struct worker *from = &world->workers[index];
        for (size_t left = from->blocks.count / 4; left > 0; left--) {
            struct block block = take_held_block(from, left);
            hold_block(&world->workers[(index + 1) % world->plan.worker_count], &block);
        }
    }
}

static void run_threads(struct world *world) {
    int count = world->plan.worker_count;
    pthread_t threads[MAX_WORKERS];
    injection_schedule(NULL);
    pass_blocks_on(world);
    world->has_used_threads = true;
    pthread_barrier_init(&world->start_line, NULL, count);
    for (int index = 0; index < count; index++) {
        struct worker *worker = &world->workers[index];
        worker->own_choices = (struct choices){.state = choose_seed(&world->choices)};
        worker->choices = &worker->own_choices;
        int error = pthread_create(&threads[index], NULL, run_worker, worker);
        REQUIRE(error == 0, "the harness could not start a thread");
    }
    for (int index = 0; index < count; index++) {
        pthread_join(threads[index], NULL);
        world->workers[index].choices = &world->choices;
    }
    pthread_barrier_destroy(&world->start_line);
}

static uint64_t operations_so_far(const struct world *world) {
    uint64_t count = 0;
    for (int index = 0; index < world->plan.worker_count; index++) {
        count += world->workers[index].operation_count;
    }
    return count;
}

void phase_run(struct world *world, struct tally *tally) {
    uint64_t before = operations_so_far(world);
    if (world->phase.threaded) {
        run_threads(world);
        tally->threaded_operations += operations_so_far(world) - before;
    } else {
        for (uint64_t i = 0; i < world->phase.operation_count && !is_overdue(world, i); i++) {
            phase_step(&world->workers[choose(&world->choices, world->plan.worker_count)]);
        }
    }
    tally->operations += operations_so_far(world) - before;
    audit(world);
    tally->audits++;
    failure_heartbeat();
}
