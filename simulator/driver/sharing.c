/* Memory shared between processes: exported VMM handles, and legacy IPC for cuMemAlloc memory. */
#include <unistd.h>

#include "device/address_space.h"
#include "driver/handles.h"

_Static_assert(sizeof(sim_region) <= sizeof(CUipcMemHandle), "a legacy handle is a region");

static CUresult share(sim_physical *physical) {
    sim_watch(physical);
    return sim_physical_share(physical) ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(shareable);
    SIM_REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
    sim_physical *physical = sim_physical_of_handle(handle);
    SIM_REQUIRE(physical, CUDA_ERROR_INVALID_VALUE, "the handle is unknown, or was released");
    SIM_REQUIRE(physical->exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                CUDA_ERROR_INVALID_VALUE, "the handle was not created for this kind of export");
    SIM_TRY(share(physical));
    int file = sim_shared_open(&physical->region);
    if (file < 0) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *(int *)shareable = file;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(handle);
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    sim_physical *physical = sim_physical_import((int)(intptr_t)shareable);
    SIM_REQUIRE(physical, CUDA_ERROR_INVALID_VALUE, "the descriptor is not exported memory");
    physical->handles++;
    sim.counts.live_handles++;
    *handle = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE_POINTER(handle);
    const sim_mapping *mapping = sim_mapping_at(address);
    SIM_REQUIRE(mapping && mapping->reservation->origin == SIM_ALLOCATED, CUDA_ERROR_INVALID_VALUE,
                "legacy IPC covers only memory from cuMemAlloc or cudaMalloc");
    SIM_TRY(share(mapping->physical));
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &mapping->physical->region, sizeof(sim_region));
    return CUDA_SUCCESS;
}

static sim_physical *import(const sim_region *region) {
    int file = sim_shared_open(region);
    if (file < 0) {
        return NULL;
    }
    sim_physical *physical = sim_physical_import(file);
    close(file);
    return physical;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    (void)flags;
    SIM_REQUIRE_POINTER(address);
    sim_region described;
    memcpy(&described, &handle, sizeof described);
    SIM_REQUIRE(described.process != getpid(), CUDA_ERROR_INVALID_CONTEXT,
                "a process cannot open its own handle");
    sim_physical *physical = import(&described);
    SIM_REQUIRE(physical, CUDA_ERROR_INVALID_HANDLE, "the handle names no live allocation");
    if (physical->mappings) {
        *address = physical->mappings->start;
    } else {
        SIM_TRY(sim_map_alone(physical, true, address));
    }
    physical->ipc_opens++;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    sim_mapping *mapping = sim_mapping_at(address);
    SIM_REQUIRE(
        mapping && mapping->reservation->origin == SIM_OPENED_BY_IPC && mapping->start == address,
        CUDA_ERROR_INVALID_VALUE, "%#llx did not come from cuIpcOpenMemHandle", address);
    if (--mapping->physical->ipc_opens == 0) {
        for (int device = 0; device < sim.config.device_count; device++) {
            sim_finish_device(device);
        }
        sim_reservation *reservation = mapping->reservation;
        sim_unmap(mapping);
        sim_unreserve(reservation);
    }
    return sim.sticky_error;
}
