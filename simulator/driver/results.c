#include "driver/results.h"

#include "device/address_space.h"
#include "device/expected.h"

static _Thread_local struct {
    uint64_t idle_kernel_count;
    sim_queue *queue; /* Of the latest one. */
    bool has_answer;
    int64_t answer;
} launches;

void sim_results_await(sim_queue *queue) {
    launches.idle_kernel_count++;
    launches.queue = queue;
}

uint64_t treering_sim_idle_kernel_count(void) {
    return launches.idle_kernel_count;
}

static void write_result(sim_queue *queue, uint64_t address, uint64_t size_bytes,
                         sim_contents *bytes, bool known) {
    sim_submit_result(queue, address, size_bytes, bytes);
    if (!known) {
        sim_expected_forget(address, size_bytes);
    }
}

void treering_sim_write_values(uint64_t address, const void *bytes, uint64_t size_bytes,
                               bool known) {
    SIM_LOCKED();
    sim_contents staged = {0};
    sim_contents_append_bytes(&staged, 0, bytes, size_bytes);
    write_result(launches.queue, address, size_bytes, &staged, known);
}

void treering_sim_fill_values(uint64_t address, uint64_t pattern, uint64_t size_bytes, bool known) {
    SIM_LOCKED();
    sim_contents staged = {0};
    sim_contents_append_pattern(&staged, 0, size_bytes, pattern);
    write_result(launches.queue, address, size_bytes, &staged, known);
}

void treering_sim_answer_next_read(int64_t count) {
    launches.has_answer = count >= 0;
    launches.answer = count;
}

void sim_results_answer(sim_queue *queue, const sim_work *copy) {
    if (launches.has_answer && !queue->capture && copy->size_bytes <= sizeof launches.answer &&
        sim_is_device_address(copy->source) && !sim_is_device_address(copy->destination)) {
        launches.has_answer = false;
        sim_contents staged = {0};
        sim_contents_append_bytes(&staged, 0, &launches.answer, copy->size_bytes);
        write_result(queue, copy->source, copy->size_bytes, &staged, false);
    }
}

/* ---- Graphs ---- */

bool treering_sim_kernel_was_captured(void) {
    if (!sim_capture_anywhere()) {
        return false;
    }
    SIM_LOCKED();
    return launches.queue->capture != NULL;
}

void treering_sim_compute_at_replay(treering_sim_replay *replay) {
    SIM_LOCKED();
    replay->references = 1;
    sim_work note = {.kind = SIM_NOTHING, .argument = replay};
    if (!launches.queue->capture || sim_capture_add(launches.queue, &note) != CUDA_SUCCESS) {
        replay->release(replay);
    }
}

static treering_sim_replay *note_in(const sim_work *work) {
    return work->kind == SIM_NOTHING ? work->argument : NULL;
}

bool sim_results_replay(sim_queue *queue, const sim_work *work) {
    treering_sim_replay *replay = note_in(work);
    if (replay) {
        launches.queue = queue;
        sim_thread()->in_host_function = true;
        replay->compute(replay);
        sim_thread()->in_host_function = false;
    }
    return replay != NULL;
}

void sim_results_retain(const sim_work_list *graph) {
    for (size_t index = 0; index < graph->count; index++) {
        treering_sim_replay *replay = note_in(&graph->items[index]);
        if (replay) {
            replay->references++;
        }
    }
}

void sim_results_release(const sim_work_list *graph) {
    for (size_t index = 0; index < graph->count; index++) {
        treering_sim_replay *replay = note_in(&graph->items[index]);
        if (replay && --replay->references == 0) {
            replay->release(replay);
        }
    }
}
