/* Coverage-guided fuzzing of call sequences: the input makes the stress harness's decisions, so
 * every input is a legal program and all of the harness's checks judge it. */
#include "../harness/failure.h"
#include "../harness/world.h"

enum { PHASE_OPERATIONS = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes) {
    if (!gpu.simulated) {
        const char *problem = gpu_load(SIMULATOR_PATH, true);
        REQUIRE(!problem, "the simulator did not load: %s", problem);
    }
    struct choices choices = {.script = bytes, .script_bytes = size_bytes};
    struct plan plan = plan_draw(&choices);
    plan.capacity_bytes = smaller(plan.capacity_bytes, 256 * MIB);
    plan.worker_count = 1;
    plan.check_interval = 1;
    plan.dense = true;
    plan_add_features(&plan, (unsigned)choose(&choices, 4));
    struct world *world = world_create(&plan, choices);
    for (uint64_t step = 0; world->choices.script_bytes > 0; step++) {
        if (step % PHASE_OPERATIONS == 0) {
            audit(world);
            phase_draw(world, PHASE_OPERATIONS, THREADS_NEVER);
        }
        phase_step(&world->workers[0]);
    }
    audit(world);
    if (size_bytes % 2 == 0) {
        world_drain(world);
    }
    struct tally tally = {0};
    world_destroy(world, &tally);
    return 0;
}
