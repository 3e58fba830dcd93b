/* What the devices say about themselves: a real GPU's limits, under a name that says simulated. */
#include <stdio.h>

#include "device/calls.h"
#include "device/capacity.h"
#include "device/host_memory.h"
#include "device/model.h"
#include "device/shared_memory.h"

#define ATTRIBUTE(name) [CU_DEVICE_ATTRIBUTE_##name]

/* Whatever is not listed is 0, which means unsupported. */
static const int fixed_attributes[] = {
    ATTRIBUTE(MAX_THREADS_PER_BLOCK) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_X) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_Y) = 1024,
    ATTRIBUTE(MAX_BLOCK_DIM_Z) = 64,
    ATTRIBUTE(MAX_GRID_DIM_X) = INT32_MAX,
    ATTRIBUTE(MAX_GRID_DIM_Y) = 65535,
    ATTRIBUTE(MAX_GRID_DIM_Z) = 65535,
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK) = 48 << 10,
    ATTRIBUTE(TOTAL_CONSTANT_MEMORY) = 64 << 10,
    ATTRIBUTE(WARP_SIZE) = 32,
    ATTRIBUTE(MAX_PITCH) = INT32_MAX,
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK) = 65536,
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
    ATTRIBUTE(CLOCK_RATE) = 1410000,
    ATTRIBUTE(MEMORY_CLOCK_RATE) = 1593000,
    ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH) = 5120,
    ATTRIBUTE(TEXTURE_ALIGNMENT) = 512,
    ATTRIBUTE(ASYNC_ENGINE_COUNT) = 3,
    ATTRIBUTE(CAN_MAP_HOST_MEMORY) = 1,
    ATTRIBUTE(CONCURRENT_KERNELS) = 1,
    ATTRIBUTE(UNIFIED_ADDRESSING) = 1,
    ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED) = 1,
    ATTRIBUTE(COOPERATIVE_LAUNCH) = 1,
    ATTRIBUTE(HOST_REGISTER_SUPPORTED) = 1,
    ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) = 1,
    ATTRIBUTE(MEMORY_POOLS_SUPPORTED) = 1,
    ATTRIBUTE(GPU_DIRECT_RDMA_SUPPORTED) = 1,
    ATTRIBUTE(IPC_EVENT_SUPPORTED) = 1,
};

static int model_attribute(CUdevice_attribute attribute) {
    const sim_gpu_model *model = sim_model();
    int reserved_shared_bytes = model->major >= 8 ? 1 << 10 : 0;
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
            return model->major;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
            return model->minor;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
            return model->multiprocessors;
        case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
        case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
            return model->major >= 9;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
            return model->cache_bytes;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
            return model->threads;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
            return model->blocks;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
            return model->shared_bytes;
        case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
            return reserved_shared_bytes;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
            return model->shared_bytes - reserved_shared_bytes;
        default:
            return (size_t)attribute < SIM_COUNT(fixed_attributes) ? fixed_attributes[attribute]
                                                                   : 0;
    }
}

static int pci_bus(int device) {
    return device + 1;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(value);
    SIM_REQUIRE_DEVICE(device);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
            *value = sim.config.vmm != TREERING_SIM_VMM_MISSING;
            break;
        case CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
            *value = sim_host_pages_work();
            break;
        case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
            *value = -1; /* A machine without NUMA. */
            break;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
            *value = pci_bus(device);
            break;
        default:
            *value = model_attribute(attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(count);
    *count = sim.config.device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(device);
    if (!sim_is_device(ordinal)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE(name && capacity > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the name");
    SIM_REQUIRE_DEVICE(device);
    snprintf(name, (size_t)capacity, "%s", sim_model()->name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(uuid);
    SIM_REQUIRE_DEVICE(device);
    *uuid = (CUuuid){"simulated"};
    uuid->bytes[sizeof uuid->bytes - 1] = (char)device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int capacity, CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE(text && capacity > 0, CUDA_ERROR_INVALID_VALUE, "there is no room for the ID");
    SIM_REQUIRE_DEVICE(device);
    snprintf(text, (size_t)capacity, "0000:%02X:00.0", pci_bus(device));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *total_bytes, CUdevice device) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(total_bytes);
    SIM_REQUIRE_DEVICE(device);
    *total_bytes = sim_total_bytes();
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    sim_shared_reclaim();
    if (free_bytes) {
        *free_bytes = sim_capacity_free_bytes(sim_current_device());
    }
    if (total_bytes) {
        *total_bytes = sim_total_bytes();
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(can_access);
    SIM_REQUIRE_DEVICE(device);
    SIM_REQUIRE_DEVICE(peer);
    *can_access = sim.config.peer_access && device != peer;
    return CUDA_SUCCESS;
}
