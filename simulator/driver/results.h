/* Where the results that a caller computes for a kernel meet launches, copies and graphs. */
#ifndef SIM_RESULTS_H
#define SIM_RESULTS_H

#include "device/capture.h"

/* This thread has launched a kernel that computes nothing. */
void sim_results_await(sim_queue *queue);
/* Call before a copy is submitted, for treering_sim_answer_next_read. */
void sim_results_answer(sim_queue *queue, const sim_work *copy);

/* Runs `work` if it is not for the device, but a graph's note to compute a kernel's results. */
bool sim_results_replay(sim_queue *queue, const sim_work *work);
/* For the notes in a graph that has been copied, or is about to be destroyed. */
void sim_results_retain(const sim_work_list *graph);
void sim_results_release(const sim_work_list *graph);

#endif
