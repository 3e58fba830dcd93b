/* Names for addresses whose memory has been taken away on purpose, so that the error for touching
 * one says whose it was. The driver cannot know that, and the allocator does not know that it is
 * simulated, so whoever asked for the pause tells. Internal, like simulator.h. */
#ifndef TREERING_SIMULATOR_LABELS_H
#define TREERING_SIMULATOR_LABELS_H

#include "simulator.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The text follows "which is" in the error. A label has no effect where memory is mapped. */
TREERING_SIM_API void treering_sim_label(uint64_t address, uint64_t size_bytes, const char *text);
/* Removes every label that has this text. */
TREERING_SIM_API void treering_sim_remove_labels(const char *text);

/* A kernel's arguments mean nothing to the simulator. The addresses that a thread has noted count
 * as touched by the next work that it submits, now or in each replay. Only a label makes that an
 * error. 0 withdraws the notes. */
TREERING_SIM_API void treering_sim_note_operand(uint64_t address);

#ifdef __cplusplus
}
#endif

#endif
