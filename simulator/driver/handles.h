/* What the files of the driver's API share with each other and with the runtime's. */
#ifndef SIM_HANDLES_H
#define SIM_HANDLES_H

#include "device/calls.h"
#include "device/prices.h"
#include "device/queue.h"

/* The queue behind any stream handle. Default streams are those of the current context. */
CUresult sim_resolve_stream(CUstream stream, sim_queue **queue);
/* Submits a kernel's work, which needs a stream of the current context. */
CUresult sim_launch(CUstream stream, const sim_work *work);

CUresult sim_retain_context(int device);

/* cuMemAlloc and cuMemFree after the gate; the runtime's versions are counted under their own
 * names. The caller has waited for whatever the free must wait for. */
enum { SIM_ALLOCATION_CALL = SIM_NEEDS_CONTEXT | SIM_UNSAFE_IN_CAPTURE | SIM_MEMORY_CALL };
CUresult sim_allocate(CUdeviceptr *address, size_t size_bytes);
CUresult sim_free(CUdeviceptr address);
CUresult sim_synchronize_and_free(CUdeviceptr address);
/* Maps `physical` at a new address of its own, as cuMemAlloc does. */
CUresult sim_map_alone(sim_physical *physical, bool opened_by_ipc, CUdeviceptr *address);

/* The state of a capture on `stream`. Any of the results may be NULL. */
CUresult sim_capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                          CUgraph *graph);

void sim_streams_reset(void);
void sim_events_reset(void);
void sim_graphs_reset(void);

#endif
