/* Refuses work that touches a labelled address while nothing is mapped there. */
#ifndef SIM_LABELS_H
#define SIM_LABELS_H

#include "device/work.h"
#include "treering/simulator_labels.h"

/* Gives the work what this thread has noted, and starts afresh. */
void sim_take_operands(sim_work *work);

/* A kernel faults, as on a GPU. It does so at once, so that the error comes from the guilty line.
 */
CUresult sim_check_labels(const sim_work *work);
/* Why the latest work was refused, if it was refused with this error. Otherwise NULL. */
const char *sim_label_error(int code);

void sim_labels_reset(void);

#endif
