/* Refuses work that touches a labelled address while nothing is mapped there.
 *
 * A kernel's arguments mean nothing to the simulator. But a library takes a tensor's address just
 * before it launches a kernel on it, so addresses that a thread has noted count as touched by the
 * next work that it submits. Only a label makes such a guess an error. */
#ifndef SIM_LABELS_H
#define SIM_LABELS_H

#include "device/work.h"
#include "treering/simulator_labels.h"

/* Needs no lock. */
void sim_note_operand(uint64_t address);
/* Gives the work what this thread has noted, and starts afresh. */
void sim_take_operands(sim_work *work);

/* A kernel faults, as on a GPU. It does so at once, so that the error comes from the guilty line.
 */
CUresult sim_check_labels(const sim_work *work);
/* Why the latest work was refused, if it was refused with this error. Otherwise NULL. */
const char *sim_label_error(int code);

void sim_labels_reset(void);

#endif
