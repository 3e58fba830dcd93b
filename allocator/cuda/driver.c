#include "driver.h"

#include <dlfcn.h>
#include <string.h>

#include "error.h"
#include "lock.h"

#define SYMBOL_TEXT(name) #name

tr_driver tr_cuda;
static tr_lock loading; /* guards tr_cuda until it is loaded, and `loaded` */
static bool loaded;
static _Thread_local CUresult last_failure;

static bool bind_symbol(void *library, const char *name, void *member) {
    void *symbol = dlsym(library, name);
    memcpy(member, &symbol, sizeof symbol);
    return symbol != NULL;
}

static treering_status load_table(void) {
    static const struct {
        const char *name;
        void *member;
    } required[] = {
#define LIST_FUNCTION(name) {SYMBOL_TEXT(name), &tr_cuda.name},
        TR_DRIVER_FUNCTIONS(LIST_FUNCTION)
#undef LIST_FUNCTION
    };
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        return TR_FAIL(TREERING_NO_DRIVER, "the NVIDIA driver could not be loaded (%s)", dlerror());
    }
    for (size_t i = 0; i < sizeof required / sizeof *required; i++) {
        if (!bind_symbol(library, required[i].name, required[i].member)) {
            return TR_FAIL(TREERING_UNSUPPORTED,
                           "the NVIDIA driver lacks %s; treering needs one for CUDA 12.0 or later",
                           required[i].name);
        }
    }
    bind_symbol(library, "cuCtxRecordEvent", &tr_cuda.cuCtxRecordEvent);
    bind_symbol(library, "cuStreamGetGreenCtx", &tr_cuda.cuStreamGetGreenCtx);
    loaded = true;
    return TREERING_OK;
}

static bool takes_memory(const char *call) {
    static const char *const calls[] = {"cuMemAddressReserve", "cuMemCreate", "cuMemMap",
                                        "cuMemSetAccess"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        if (strcmp(call, calls[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool tr_driver_was_not_ready(void) {
    return last_failure == CUDA_ERROR_NOT_READY;
}

treering_status tr_driver_status(const char *call, CUresult result) {
    if (result == CUDA_SUCCESS) {
        return TREERING_OK;
    }
    const char *name = NULL;
    if (tr_cuda.cuGetErrorName(result, &name) != CUDA_SUCCESS || !name) {
        name = "an unknown error";
    }
    tr_set_error("%s failed with %s (%d)", call, name, (int)result);
    last_failure = result;
    switch (result) {
        case CUDA_ERROR_OUT_OF_MEMORY:
            return TREERING_OUT_OF_MEMORY;
        case CUDA_ERROR_NOT_READY: /* WSL2's answer when it cannot make memory resident */
            return takes_memory(call) ? TREERING_OUT_OF_MEMORY : TREERING_DRIVER_ERROR;
        case CUDA_ERROR_NO_DEVICE:
            return TREERING_NO_DEVICE;
        case CUDA_ERROR_STUB_LIBRARY:
            return TREERING_NO_DRIVER;
        case CUDA_ERROR_NOT_SUPPORTED:
            return TREERING_UNSUPPORTED;
        default:
            return TREERING_DRIVER_ERROR;
    }
}

treering_status tr_find_device(int ordinal, CUdevice *device) {
    tr_lock_acquire(&loading);
    treering_status status = loaded ? TREERING_OK : load_table();
    tr_lock_release(&loading);

    int device_count = 0;
    if (status || (status = TR_CALL(cuInit, 0)) ||
        (status = TR_CALL(cuDeviceGetCount, &device_count))) {
        return status;
    }
    if (ordinal < 0 || ordinal >= device_count) {
        return TR_FAIL(TREERING_NO_DEVICE, "there is no CUDA device %d: the driver sees %d",
                       ordinal, device_count);
    }
    return TR_CALL(cuDeviceGet, device, ordinal);
}

treering_status tr_context_open(tr_context *context, int ordinal) {
    context->ordinal = ordinal;
    treering_status status = tr_find_device(ordinal, &context->device);
    return status ? status : TR_CALL(cuDevicePrimaryCtxRetain, &context->handle, context->device);
}

void tr_context_close(tr_context *context) {
    if (context->handle) {
        tr_cuda.cuDevicePrimaryCtxRelease(context->device);
        context->handle = NULL;
    }
}

treering_status tr_scope_enter(tr_scope *scope, const tr_context *context) {
    treering_status status = TR_CALL(cuCtxGetCurrent, &scope->previous_context);
    if (status) {
        return status;
    }
    scope->switched = scope->previous_context != context->handle;
    if (scope->switched && (status = TR_CALL(cuCtxSetCurrent, context->handle))) {
        return status;
    }
    scope->previous_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    status = TR_CALL(cuThreadExchangeStreamCaptureMode, &scope->previous_mode);
    if (status && scope->switched) {
        tr_cuda.cuCtxSetCurrent(scope->previous_context);
    }
    return status;
}

void tr_scope_leave(tr_scope *scope) {
    tr_cuda.cuThreadExchangeStreamCaptureMode(&scope->previous_mode);
    if (scope->switched) {
        tr_cuda.cuCtxSetCurrent(scope->previous_context);
    }
}

treering_status tr_wait_for_device(int ordinal) {
    tr_context context = {0};
    tr_scope scope;
    treering_status status;
    if (!(status = tr_context_open(&context, ordinal)) &&
        !(status = tr_scope_enter(&scope, &context))) {
        status = tr_driver_status("cuCtxSynchronize", tr_cuda.cuCtxSynchronize());
        tr_scope_leave(&scope);
    }
    tr_context_close(&context);
    return status;
}
