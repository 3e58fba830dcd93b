/* NVML, as far as PyTorch and monitoring code call it. It works without starting CUDA, which is why
 * PyTorch counts devices with it before forking. */
#include <stdio.h>
#include <unistd.h>

#include "device/capacity.h"
#include "device/model.h"
#include "libraries/runtime.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };

typedef struct {
    unsigned long long total_bytes, free_bytes, used_bytes;
} memory_info;

typedef struct {
    unsigned int pid;
    unsigned long long used_bytes;
} process_info;

#define ANSWERS(name, status)   \
    SIM_EXPORT int name(void) { \
        return status;          \
    }

ANSWERS(nvmlInit, SUCCESS)
ANSWERS(nvmlInit_v2, SUCCESS)
ANSWERS(nvmlInitWithFlags, SUCCESS)
ANSWERS(nvmlShutdown, SUCCESS)
ANSWERS(nvmlDeviceGetNvLinkRemoteDeviceType, NOT_SUPPORTED)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo_v2, NOT_SUPPORTED)
ANSWERS(nvmlDeviceGetGpuFabricInfoV, NOT_SUPPORTED)

SIM_EXPORT const char *nvmlErrorString(int status) {
    return status == SUCCESS ? "Success" : "Not available on the simulator";
}

SIM_EXPORT int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = SIM_DRIVER_VERSION;
    return SUCCESS;
}

SIM_EXPORT int nvmlDeviceGetCount_v2(unsigned int *count) {
    SIM_LOCKED();
    *count = (unsigned int)sim.config.device_count;
    return SUCCESS;
}

SIM_EXPORT int nvmlDeviceGetHandleByIndex_v2(unsigned int index, CUcontext *handle) {
    SIM_LOCKED();
    if (!sim_is_device((int)index)) {
        return INVALID_ARGUMENT;
    }
    *handle = &sim.contexts[index];
    return SUCCESS;
}

SIM_EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char *text, CUcontext *handle) {
    const char *bus = strchr(text, ':');
    return bus ? nvmlDeviceGetHandleByIndex_v2(strtoul(bus + 1, NULL, 16) - 1, handle)
               : INVALID_ARGUMENT;
}

SIM_EXPORT int nvmlDeviceGetName(CUcontext handle, char *name, unsigned int capacity) {
    snprintf(name, capacity, "%s", sim_model()->name);
    return SUCCESS;
}

SIM_EXPORT int nvmlDeviceGetMemoryInfo(CUcontext handle, memory_info *info) {
    SIM_LOCKED();
    info->total_bytes = sim_total_bytes();
    info->free_bytes = sim_capacity_free_bytes(handle->device);
    info->used_bytes = info->total_bytes - info->free_bytes;
    return SUCCESS;
}

/* Lists only the caller, as in a container that hides other processes. */
SIM_EXPORT int nvmlDeviceGetComputeRunningProcesses(CUcontext handle, unsigned int *count,
                                                    process_info *processes) {
    SIM_LOCKED();
    unsigned int capacity = *count;
    *count = handle->references > 0;
    if (*count > capacity) {
        return INSUFFICIENT_SIZE;
    }
    if (*count > 0) {
        *processes =
            (process_info){(unsigned int)getpid(),
                           sim_capacity_held_bytes(handle->device) + sim_model()->context_bytes};
    }
    return SUCCESS;
}
