/* For a caller that has remedies of its own, or must know of each spill outside the core's lock.
 *
 * Internal: for treering's own libraries. Any release may change it.
 */
#ifndef TREERING_INTERNAL_SPILL_ON_DEMAND_H
#define TREERING_INTERNAL_SPILL_ON_DEMAND_H

#include "../spill.h"

#ifdef __cplusplus
extern "C" {
#endif

/* From now on a request that could spill fails instead, and is neither counted nor announced as out
 * of memory. The caller follows it with treering_spill. */
TREERING_API void treering_spill_only_on_demand(treering_allocator *allocator);

/* Serves, from the host, a request that has just failed with TREERING_OUT_OF_MEMORY on this thread.
 * A failure adds its cause to that request's message, and is counted and announced. A request that
 * cannot spill, for its pool or a limit of 0, just fails again, with the message as it was. */
TREERING_API treering_status treering_spill(treering_allocator *allocator,
                                            const treering_request *request, void **pointer);

#ifdef __cplusplus
}
#endif
#endif
