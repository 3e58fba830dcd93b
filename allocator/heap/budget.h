/* An account of the heap's time in the driver, against what plain growth would have taken.
 *
 * PyTorch's expandable segments never stitch: they map 20 MiB at a time for large blocks and 2 MiB
 * for small ones. The heap may spend twice what that takes for the same growth, and 100 ms. Calls
 * are counted and priced, not timed, so that a job's layout repeats from run to run.
 */
#ifndef TR_BUDGET_H
#define TR_BUDGET_H

#include <treering/internal/figures.h>

#include "common.h"

typedef struct tr_budget {
    /* What plain growth would have mapped and released, in handles. */
    double plain_mapped_count, plain_released_count;
    treering_driver_calls exempt;
} tr_budget;

void tr_budget_note_growth(tr_budget *budget, bool small, uint64_t size_bytes);
void tr_budget_note_release(tr_budget *budget, bool small, uint64_t size_bytes);

/* Leaves out the calls in between. Pausing and spilling are the user's choice, not the policy's. */
void tr_budget_exempt(tr_budget *budget, const treering_driver_calls *before,
                      const treering_driver_calls *after);

#define TR_HALF_STRAIN 0.5
#define TR_MOST_STRAIN 0.99

/* How much is gone of what may be spent beyond plain growth: 0 for none, and 1 for all. Views count
 * with part of the price of unmapping them, which may yet fall due. */
double tr_budget_strain(const tr_budget *budget, const treering_driver_calls *calls);

#endif
