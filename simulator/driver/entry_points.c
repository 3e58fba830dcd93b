/* cuGetProcAddress, answered from this library's own symbol table. */
#include <dlfcn.h>
#include <stdio.h>

#include "device/state.h"

/* Where the answer depends on the version asked for. Every other function has had its present
 * signature since CUDA 11.3, the oldest version that cuGetProcAddress serves. */
static const struct {
    const char *name;
    int since;
    const char *before, *after;
} changes[] = {
    {"cuCtxSynchronize", 13000, "cuCtxSynchronize", "cuCtxSynchronize_v2"},
    {"cuCtxGetDevice", 13000, "cuCtxGetDevice", NULL},
    {"cuStreamGetCtx", 12050, "cuStreamGetCtx", NULL},
    {"cuCtxRecordEvent", 12050, NULL, "cuCtxRecordEvent"},
    {"cuStreamGetId", 12000, NULL, "cuStreamGetId"},
    {"cuGetProcAddress", 12000, NULL, "cuGetProcAddress_v2"},
};

static void *find_in(void *library, const char *name, int version) {
    for (size_t index = 0; index < SIM_COUNT(changes); index++) {
        if (strcmp(name, changes[index].name) == 0) {
            const char *symbol =
                version < changes[index].since ? changes[index].before : changes[index].after;
            return symbol ? dlsym(library, symbol) : NULL;
        }
    }
    char versioned[96];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    void *function = dlsym(library, versioned);
    return function ? function : dlsym(library, name);
}

static bool is_driver_name(const char *name) {
    return strncmp(name, "cu", 2) == 0 && name[2] >= 'A' && name[2] <= 'Z' && !strchr(name, '_');
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
    if (!name || !function || version > SIM_DRIVER_VERSION) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
        return CUDA_ERROR_NOT_SUPPORTED; /* Pass CU_STREAM_PER_THREAD instead. */
    }
    *function = NULL;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        *function = is_driver_name(name) ? find_in(library, name, version) : NULL;
        dlclose(library);
    }
    if (status) {
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return CUDA_SUCCESS;
}

/* NVIDIA's own libraries ask for the driver's private tables. NVRTC does without them. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_FOUND;
}
