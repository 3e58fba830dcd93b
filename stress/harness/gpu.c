#include "gpu.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>

#include "failure.h"

/* cuda.h renames many functions with a version suffix, which has to be expanded first. */
#define QUOTE(name) #name
#define LOAD(name) missing |= !(*(void **)&gpu.name = dlsym(library, QUOTE(name)));

struct gpu gpu;
static _Thread_local CUcontext selected;

static const char *error_name(CUresult result) {
    const char *name = NULL;
    return gpu.cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

const char *gpu_load(const char *simulator_path, bool use_controls) {
    void *library = dlopen(simulator_path ? simulator_path : "libcuda.so.1", RTLD_NOW);
    if (!library) {
        return dlerror();
    }
    bool missing = false;
    GPU_FUNCTIONS(LOAD)
    if (missing) {
        return "the driver lacks a function that CUDA 12 has";
    }
    SIMULATOR_FUNCTIONS(LOAD)
    gpu.simulated = !missing;
    gpu.controlled = gpu.simulated && use_controls;
    return simulator_path && !gpu.simulated ? "that library is not treering's simulator" : NULL;
}

const char *gpu_start(void) {
    gpu.lost = false;
    CUresult result = gpu.cuInit(0);
    if (result != CUDA_SUCCESS) {
        return error_name(result);
    }
    CU(cuDeviceGetCount(&gpu.device_count));
    gpu.device_count = (int)smaller(gpu.device_count, MAX_DEVICES);
    for (int index = 0; index < gpu.device_count; index++) {
        CUdevice device;
        CU(cuDeviceGet(&device, index));
        CU(cuDevicePrimaryCtxRetain(&gpu.contexts[index], device));
    }
    selected = NULL;
    CU(cuCtxSetCurrent(NULL));
    return gpu.device_count > 0 ? NULL : "there is no GPU";
}

void gpu_require(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS && !gpu.lost) {
        gpu_require_no_violation();
        fail("%s returned %s", call, error_name(result));
    }
}

void gpu_select(int device) {
    CUcontext context = device < 0 ? NULL : gpu.contexts[device];
    if (context != selected) {
        CU(cuCtxSetCurrent(context));
        selected = context;
    }
}

void gpu_require_selection_unchanged(void) {
    CUcontext current = selected;
    CU(cuCtxGetCurrent(&current));
    REQUIRE(current == selected, "the allocator changed the thread's current context");
}

void gpu_require_no_violation(void) {
    char first[512];
    REQUIRE(!gpu.simulated || gpu.treering_sim_violations(first, sizeof first) == 0,
            "a rule of CUDA was broken: %s", first);
}

uint64_t gpu_free_bytes(int device) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    CUcontext popped;
    CU(cuCtxPushCurrent(gpu.contexts[device]));
    CU_RELAXED(cuMemGetInfo(&free_bytes, &total_bytes));
    CU(cuCtxPopCurrent(&popped));
    return free_bytes;
}

/* The driver names a mapping's handle, and all aliases of a page have the same one. */
static struct location locate_through_driver(int device, uint64_t address) {
    CUdeviceptr base = 0;
    size_t size_bytes = 0;
    CUcontext popped;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CU(cuCtxPushCurrent(gpu.contexts[device]));
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CU(cuMemGetAddressRange(&base, &size_bytes, address));
    /* Memory from cuMemAlloc has no handle and no alias, so its address will do. */
    uint64_t key = ~base;
    CUmemGenericAllocationHandle handle;
    if (gpu.cuMemRetainAllocationHandle(&handle, (void *)address) == CUDA_SUCCESS) {
        key = handle;
        CU(cuMemRelease(handle));
    }
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CU(cuCtxPopCurrent(&popped));
    return (struct location){key, base + size_bytes - address, UINT32_MAX, false};
}

struct location gpu_locate(int device, uint64_t address) {
    if (!gpu.controlled) {
        return locate_through_driver(device, address);
    }
    treering_sim_location found;
    REQUIRE(gpu.treering_sim_locate(address, &found) &&
                (found.device == device || found.device == TREERING_SIM_HOST),
            "no memory of device %d is mapped at %#" PRIx64, device, address);
    /* A mapping covers a whole handle, so the handle's end identifies it. */
    return (struct location){found.physical_address + found.contiguous_bytes,
                             found.contiguous_bytes, found.accessible_devices,
                             found.device == TREERING_SIM_HOST};
}
