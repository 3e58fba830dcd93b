/* The runtime's streams, events and graphs. */
#include "libraries/runtime.h"

SIM_RUNTIME(cudaStreamCreate, (CUstream * stream), cuStreamCreate(stream, CU_STREAM_DEFAULT))
SIM_RUNTIME(cudaStreamCreateWithFlags, (CUstream * stream, unsigned int flags),
            cuStreamCreate(stream, flags))
SIM_RUNTIME(cudaStreamCreateWithPriority, (CUstream * stream, unsigned int flags, int priority),
            cuStreamCreateWithPriority(stream, flags, priority))
SIM_RUNTIME(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
SIM_RUNTIME(cudaStreamGetId, (CUstream stream, unsigned long long *id), cuStreamGetId(stream, id))
SIM_RUNTIME(cudaStreamGetFlags, (CUstream stream, unsigned int *flags),
            cuStreamGetFlags(stream, flags))
SIM_RUNTIME(cudaStreamGetPriority, (CUstream stream, int *priority),
            cuStreamGetPriority(stream, priority))
SIM_RUNTIME(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
SIM_RUNTIME(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
SIM_RUNTIME(cudaStreamWaitEvent, (CUstream stream, CUevent event, unsigned int flags),
            cuStreamWaitEvent(stream, event, flags))
SIM_RUNTIME(cudaLaunchHostFunc, (CUstream stream, CUhostFn function, void *argument),
            cuLaunchHostFunc(stream, function, argument))

SIM_RUNTIME(cudaEventCreate, (CUevent * event), cuEventCreate(event, CU_EVENT_DEFAULT))
SIM_RUNTIME(cudaEventCreateWithFlags, (CUevent * event, unsigned int flags),
            cuEventCreate(event, flags))
SIM_RUNTIME(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
SIM_RUNTIME(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
SIM_RUNTIME(cudaEventRecordWithFlags, (CUevent event, CUstream stream, unsigned int flags),
            cuEventRecordWithFlags(event, stream, flags))
SIM_RUNTIME(cudaEventQuery, (CUevent event), cuEventQuery(event))
SIM_RUNTIME(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
SIM_RUNTIME(cudaEventElapsedTime, (float *milliseconds, CUevent start, CUevent end),
            cuEventElapsedTime(milliseconds, start, end))

/* Nodes have no handles here, so a capture reports no dependencies. */
static CUresult capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                             CUgraph *graph, size_t *dependency_count) {
    SIM_TRY(cuStreamIsCapturing(stream, status));
    if (dependency_count) {
        *dependency_count = 0;
    }
    SIM_LOCKED();
    return sim_capture_info(stream, status, id, graph);
}

SIM_RUNTIME(cudaStreamGetCaptureInfo,
            (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
             const void **dependencies, const void **edges, size_t *dependency_count),
            capture_info(stream, status, id, graph, dependency_count))
SIM_RUNTIME(cudaStreamGetCaptureInfo_v2,
            (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
             const void **dependencies, size_t *dependency_count),
            capture_info(stream, status, id, graph, dependency_count))
SIM_RUNTIME(cudaStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status),
            cuStreamIsCapturing(stream, status))
SIM_RUNTIME(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode),
            cuThreadExchangeStreamCaptureMode(mode))
SIM_RUNTIME(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode),
            cuStreamBeginCapture(stream, mode))
SIM_RUNTIME(cudaStreamEndCapture, (CUstream stream, CUgraph *graph),
            cuStreamEndCapture(stream, graph))
SIM_RUNTIME(cudaGraphGetNodes, (CUgraph graph, CUgraphNode *nodes, size_t *count),
            cuGraphGetNodes(graph, nodes, count))
SIM_RUNTIME(cudaGraphInstantiate,
            (CUgraphExec * executable, CUgraph graph, unsigned long long flags),
            cuGraphInstantiateWithFlags(executable, graph, flags))
SIM_RUNTIME(cudaGraphInstantiateWithFlags,
            (CUgraphExec * executable, CUgraph graph, unsigned long long flags),
            cuGraphInstantiateWithFlags(executable, graph, flags))
SIM_RUNTIME(cudaGraphLaunch, (CUgraphExec executable, CUstream stream),
            cuGraphLaunch(executable, stream))
SIM_RUNTIME(cudaUserObjectCreate,
            (CUuserObject * object, void *argument, CUhostFn destroy, unsigned count,
             unsigned flags),
            cuUserObjectCreate(object, argument, destroy, count, flags))
SIM_RUNTIME(cudaUserObjectRelease, (CUuserObject object, unsigned count),
            cuUserObjectRelease(object, count))
SIM_RUNTIME(cudaGraphRetainUserObject,
            (CUgraph graph, CUuserObject object, unsigned count, unsigned flags),
            cuGraphRetainUserObject(graph, object, count, flags))
SIM_RUNTIME(cudaGraphDestroy, (CUgraph graph), cuGraphDestroy(graph))
SIM_RUNTIME(cudaGraphExecDestroy, (CUgraphExec executable), cuGraphExecDestroy(executable))
