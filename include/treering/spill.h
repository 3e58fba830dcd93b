/* Serving a request from host memory when the device has no room for it.
 *
 * Kernels reach a spilled block at its address like any other, but across the bus, and so far more
 * slowly. It stays on the host until it is freed. Its pages go back to the driver then, or, if
 * work is still queued, with the first request or trim that finds it finished.
 */
#ifndef TREERING_SPILL_H
#define TREERING_SPILL_H

#include "treering.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Lets requests that would otherwise fail take up to this much host memory, for all devices
 * together. The default is 0. A lower limit leaves existing blocks alone. Does not touch CUDA.
 *
 * A request for a pool never spills. A tagged one does, and its block then has no tag. Past the
 * limit, or where the driver cannot map host pages, the request fails with TREERING_OUT_OF_MEMORY,
 * and the message says which. A spilled block cannot be exported. */
TREERING_API treering_status treering_set_spill_limit(treering_allocator *allocator,
                                                      size_t limit_bytes);

/* Tries the whole mapping sequence with a host page, as the device's first spill would.
 * TREERING_UNSUPPORTED if the driver cannot do it. */
TREERING_API treering_status treering_probe_spill(treering_allocator *allocator, int device);

#ifdef __cplusplus
}
#endif
#endif
