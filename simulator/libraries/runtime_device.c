/* The runtime's start-up, current device, errors and device queries. */
#include "device/labels.h"
#include "driver/errors.h"
#include "libraries/runtime.h"

static bool is_initialized(CUresult *refusal) {
    SIM_LOCKED();
    *refusal = sim.forked      ? CUDA_ERROR_NOT_INITIALIZED
               : sim.shut_down ? CUDA_ERROR_DEINITIALIZED
                               : CUDA_SUCCESS;
    return sim.initialized;
}

CUresult sim_runtime_start(void) {
    CUresult refusal = CUDA_SUCCESS;
    return sim_is_ordinary() || is_initialized(&refusal) ? refusal : cuInit(0);
}

/* The runtime retains a primary context once, and never releases it. */
static CUresult hold_context(int device) {
    SIM_LOCKED();
    if (!sim_is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    if (!sim.contexts[device].held_by_runtime) {
        SIM_TRY(sim_retain_context(device));
        sim.contexts[device].held_by_runtime = true;
    }
    return CUDA_SUCCESS;
}

static CUresult set_device(int device) {
    SIM_TRY(hold_context(device));
    sim_thread()->current = &sim.contexts[device];
    return CUDA_SUCCESS;
}

CUresult sim_runtime_bind_context(void) {
    SIM_TRY(sim_runtime_start());
    return sim_thread()->current ? CUDA_SUCCESS : set_device(0);
}

static CUresult get_device(int *device) {
    *device = sim_current_device();
    return CUDA_SUCCESS;
}

static CUresult enable_peer_access(int peer, unsigned int flags) {
    SIM_TRY(hold_context(peer));
    return cuCtxEnablePeerAccess(&sim.contexts[peer], flags);
}

static CUresult copy_between_peers(void *to, int to_device, const void *from, int from_device,
                                   size_t size_bytes, CUstream stream) {
    SIM_TRY(hold_context(to_device));
    SIM_TRY(hold_context(from_device));
    return cuMemcpyPeerAsync((uintptr_t)to, &sim.contexts[to_device], (uintptr_t)from,
                             &sim.contexts[from_device], size_bytes, stream);
}

SIM_RUNTIME_WITHOUT_CONTEXT(cudaGetDevice, (int *device), get_device(device))
SIM_RUNTIME_WITHOUT_CONTEXT(cudaSetDevice, (int device), set_device(device))
SIM_RUNTIME_WITHOUT_CONTEXT(cudaGetDeviceCount, (int *count), cuDeviceGetCount(count))
SIM_RUNTIME_WITHOUT_CONTEXT(cudaDeviceGetAttribute,
                            (int *value, CUdevice_attribute attribute, int device),
                            cuDeviceGetAttribute(value, attribute, device))
SIM_RUNTIME_WITHOUT_CONTEXT(cudaDeviceGetPCIBusId, (char *text, int capacity, int device),
                            cuDeviceGetPCIBusId(text, capacity, device))
SIM_RUNTIME_WITHOUT_CONTEXT(cudaDeviceCanAccessPeer, (int *can_access, int device, int peer),
                            cuDeviceCanAccessPeer(can_access, device, peer))
SIM_RUNTIME(cudaDeviceEnablePeerAccess, (int peer, unsigned int flags),
            enable_peer_access(peer, flags))
SIM_RUNTIME(cudaMemcpyPeerAsync,
            (void *to, int to_device, const void *from, int from_device, size_t size_bytes,
             CUstream stream),
            copy_between_peers(to, to_device, from, from_device, size_bytes, stream))
SIM_RUNTIME(cudaDeviceSynchronize, (void), cuCtxSynchronize())
SIM_RUNTIME(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest),
            cuCtxGetStreamPriorityRange(least, greatest))
SIM_RUNTIME(cudaProfilerStart, (void), CUDA_SUCCESS)
SIM_RUNTIME(cudaProfilerStop, (void), CUDA_SUCCESS)

SIM_EXPORT CUresult cudaDriverGetVersion(int *version) {
    return cuDriverGetVersion(version);
}

SIM_EXPORT int cudaPeekAtLastError(void) {
    return sim_thread()->last_runtime_error;
}

SIM_EXPORT int cudaGetLastError(void) {
    sim_thread_state *thread = sim_thread();
    int error = thread->last_runtime_error;
    thread->last_runtime_error = CUDA_SUCCESS;
    return error;
}

SIM_EXPORT const char *cudaGetErrorName(int code) {
    const sim_error *error = sim_find_error(code);
    return error ? error->runtime_name : "unrecognized error code";
}

SIM_EXPORT const char *cudaGetErrorString(int code) {
    const char *touched = sim_label_error(code);
    if (touched) {
        return touched;
    }
    const sim_error *error = sim_find_error(code);
    return error ? error->description : "unrecognized error code";
}
