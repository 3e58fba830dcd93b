/* Initialisation, primary contexts, each thread's context stack, and peer access. */
#include "device/capacity.h"
#include "device/capture.h"
#include "driver/handles.h"

static bool is_context(CUcontext context) {
    uintptr_t offset = (uintptr_t)context - (uintptr_t)sim.contexts;
    return offset % sizeof *context == 0 &&
           offset / sizeof *context < (size_t)sim.config.device_count;
}

#define REQUIRE_CONTEXT(context)                                                              \
    SIM_REQUIRE(is_context(context) && (context)->references > 0, CUDA_ERROR_INVALID_CONTEXT, \
                "%p is not a live context", (void *)(context))

CUresult cuInit(unsigned int flags) {
    SIM_ENTER(SIM_NEEDS_NOTHING);
    SIM_REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
    sim.initialized = sim.config.device_count > 0;
    sim_refresh_ordinary();
    return sim.initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
    if (!version) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *version = SIM_DRIVER_VERSION;
    return CUDA_SUCCESS;
}

CUresult sim_retain_context(int device) {
    SIM_REQUIRE_DEVICE(device);
    if (sim.contexts[device].references == 0 && !sim_capacity_open_context(device)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    sim.contexts[device].references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(context);
    SIM_TRY(sim_retain_context(device));
    *context = &sim.contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_DEVICE(device);
    CUcontext context = &sim.contexts[device];
    SIM_REQUIRE(context->references > (int)context->held_by_runtime, CUDA_ERROR_INVALID_CONTEXT,
                "the context was released more often than it was retained");
    if (--context->references == 0) {
        sim_finish_device(device);
        context->peers = 0;
        sim_capacity_close_context(device);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active) {
    SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
    SIM_REQUIRE_DEVICE(device);
    SIM_REQUIRE_POINTER(flags);
    SIM_REQUIRE_POINTER(active);
    *flags = 0;
    *active = sim.contexts[device].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    if (!sim_is_ordinary() || !context) {
        SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
        SIM_REQUIRE_POINTER(context);
    }
    *context = sim_thread()->current;
    return CUDA_SUCCESS;
}

static void pop(sim_thread_state *thread) {
    thread->current = thread->depth > 0 ? thread->below[--thread->depth] : NULL;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
    if (!context) {
        pop(sim_thread());
        return CUDA_SUCCESS;
    }
    REQUIRE_CONTEXT(context);
    sim_thread()->current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
    REQUIRE_CONTEXT(context);
    sim_thread_state *thread = sim_thread();
    SIM_REQUIRE(thread->depth < SIM_COUNT(thread->below), CUDA_ERROR_INVALID_VALUE,
                "contexts are pushed and never popped");
    if (thread->current) {
        thread->below[thread->depth++] = thread->current;
    }
    thread->current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
    sim_thread_state *thread = sim_thread();
    SIM_REQUIRE(thread->current, CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context) {
        *context = thread->current;
    }
    pop(thread);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    SIM_ENTER(SIM_NEEDS_INIT | SIM_NEVER_INJECTED);
    SIM_REQUIRE_POINTER(device);
    if (!sim_thread()->current) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *device = sim_current_device();
    return CUDA_SUCCESS;
}

static CUresult synchronize(int device) {
    SIM_TRY(sim_capture_check_device_wait(device));
    sim.counts.device_synchronizations++;
    return sim_finish_device(device);
}

CUresult cuCtxSynchronize(void) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    return synchronize(sim_current_device());
}

SIM_EXPORT CUresult cuCtxSynchronize_v2(CUcontext context) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    context = context ? context : &sim.contexts[sim_current_device()];
    REQUIRE_CONTEXT(context);
    return synchronize(context->device);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    if (least) {
        *least = 0;
    }
    if (greatest) {
        *greatest = -5;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    REQUIRE_CONTEXT(peer);
    CUcontext own = &sim.contexts[sim_current_device()];
    SIM_REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
    SIM_REQUIRE(peer != own, CUDA_ERROR_INVALID_DEVICE, "a device is not its own peer");
    if (!sim.config.peer_access) {
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    if (own->peers >> peer->device & 1) {
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    }
    own->peers |= 1U << peer->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    REQUIRE_CONTEXT(peer);
    CUcontext own = &sim.contexts[sim_current_device()];
    if (!(own->peers >> peer->device & 1)) {
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    }
    own->peers &= ~(1U << peer->device);
    return CUDA_SUCCESS;
}
