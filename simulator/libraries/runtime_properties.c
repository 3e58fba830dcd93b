/* cudaGetDeviceProperties. CUDA 13 removed fields from the middle of cudaDeviceProp, and the symbol
 * that a program imports tells which layout it was compiled with. */
#include "libraries/runtime.h"

typedef enum { CUDA_12, CUDA_13 } layout;

enum { NAME_BYTES = 256, UUID_OFFSET = 256, TOTAL_MEMORY_OFFSET = 288 };
static const size_t struct_bytes[] = {[CUDA_12] = 1032, [CUDA_13] = 1008};

#define FIELD(attribute, offset_in_12, offset_in_13) \
    {                                                \
        CU_DEVICE_ATTRIBUTE_##attribute, {           \
            offset_in_12, offset_in_13               \
        }                                            \
    }

/* Some fields are size_t, but every value fits the low half, which comes first. */
static const struct {
    CUdevice_attribute attribute;
    size_t offsets[2];
} fields[] = {
    FIELD(MAX_SHARED_MEMORY_PER_BLOCK, 296, 296),
    FIELD(MAX_REGISTERS_PER_BLOCK, 304, 304),
    FIELD(WARP_SIZE, 308, 308),
    FIELD(MAX_PITCH, 312, 312),
    FIELD(MAX_THREADS_PER_BLOCK, 320, 320),
    FIELD(MAX_BLOCK_DIM_X, 324, 324),
    FIELD(MAX_BLOCK_DIM_Y, 328, 328),
    FIELD(MAX_BLOCK_DIM_Z, 332, 332),
    FIELD(MAX_GRID_DIM_X, 336, 336),
    FIELD(MAX_GRID_DIM_Y, 340, 340),
    FIELD(MAX_GRID_DIM_Z, 344, 344),
    FIELD(TOTAL_CONSTANT_MEMORY, 352, 352),
    FIELD(COMPUTE_CAPABILITY_MAJOR, 360, 360),
    FIELD(COMPUTE_CAPABILITY_MINOR, 364, 364),
    FIELD(TEXTURE_ALIGNMENT, 368, 368),
    FIELD(MULTIPROCESSOR_COUNT, 388, 384),
    FIELD(CAN_MAP_HOST_MEMORY, 400, 392),
    FIELD(CONCURRENT_KERNELS, 576, 560),
    FIELD(PCI_BUS_ID, 584, 568),
    FIELD(ASYNC_ENGINE_COUNT, 600, 584),
    FIELD(UNIFIED_ADDRESSING, 604, 588),
    FIELD(GLOBAL_MEMORY_BUS_WIDTH, 612, 592),
    FIELD(L2_CACHE_SIZE, 616, 596),
    FIELD(MAX_THREADS_PER_MULTIPROCESSOR, 624, 604),
    FIELD(STREAM_PRIORITIES_SUPPORTED, 628, 608),
    FIELD(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 640, 624),
    FIELD(MAX_REGISTERS_PER_MULTIPROCESSOR, 648, 632),
    FIELD(COOPERATIVE_LAUNCH, 688, 668),
    FIELD(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 696, 672),
    FIELD(MAX_BLOCKS_PER_MULTIPROCESSOR, 712, 688),
    FIELD(RESERVED_SHARED_MEMORY_PER_BLOCK, 720, 696),
    FIELD(HOST_REGISTER_SUPPORTED, 728, 704),
    FIELD(MEMORY_POOLS_SUPPORTED, 744, 720),
    FIELD(IPC_EVENT_SUPPORTED, 768, 744),
};

static CUresult describe(char *properties, int device, layout version) {
    CUdevice found = 0;
    SIM_TRY(cuDeviceGet(&found, device));
    memset(properties, 0, struct_bytes[version]);
    SIM_TRY(cuDeviceGetName(properties, NAME_BYTES, device));
    SIM_TRY(cuDeviceGetUuid((CUuuid *)(properties + UUID_OFFSET), device));
    SIM_TRY(cuDeviceTotalMem((size_t *)(properties + TOTAL_MEMORY_OFFSET), device));
    for (size_t index = 0; index < SIM_COUNT(fields); index++) {
        int *field = (int *)(properties + fields[index].offsets[version]);
        SIM_TRY(cuDeviceGetAttribute(field, fields[index].attribute, device));
    }
    return CUDA_SUCCESS;
}

SIM_RUNTIME_WITHOUT_CONTEXT(cudaGetDeviceProperties, (void *properties, int device),
                            describe(properties, device, CUDA_13))
SIM_RUNTIME_WITHOUT_CONTEXT(cudaGetDeviceProperties_v2, (void *properties, int device),
                            describe(properties, device, CUDA_12))
