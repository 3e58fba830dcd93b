/* Memory shared between processes: exported VMM handles, and legacy IPC for cuMemAlloc memory. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "device/address_space.h"
#include "driver/handles.h"

/* What a CUipcMemHandle holds. The receiver reopens the descriptor through /proc, so the handle
 * dies with the allocation or its process, as a real one does. */
typedef struct {
    pid_t process;
    int file;
    ino_t inode;
} ipc_handle;

static CUresult share(sim_physical *physical, int *file) {
    *file = sim_physical_share(physical);
    sim_watch(physical);
    return *file < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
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
    int file = -1;
    SIM_TRY(share(physical, &file));
    file = fcntl(file, F_DUPFD_CLOEXEC, 0);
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
    ipc_handle described = {.process = getpid()};
    SIM_TRY(share(mapping->physical, &described.file));
    described.inode = mapping->physical->shared_inode;
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &described, sizeof described);
    return CUDA_SUCCESS;
}

static sim_physical *import(const ipc_handle *described) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)described->process, described->file);
    int file = sim_physical_is_shared_file(path) ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) {
        return NULL;
    }
    sim_physical *physical = sim_physical_import(file);
    close(file);
    if (physical && physical->shared_inode != described->inode) {
        sim_physical_collect(physical);
        return NULL;
    }
    return physical;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    (void)flags;
    SIM_REQUIRE_POINTER(address);
    ipc_handle described;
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
