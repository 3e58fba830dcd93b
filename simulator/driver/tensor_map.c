/* Tensor maps, which kernels for Hopper and later take as arguments. No kernel here reads one. */
#include "device/calls.h"
#include "device/model.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *element_strides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    SIM_ENTER(SIM_NEEDS_INIT);
    SIM_REQUIRE_POINTER(map);
    if (sim_model()->major < 9) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    SIM_REQUIRE((uintptr_t)address % 16 == 0, CUDA_ERROR_INVALID_VALUE,
                "%p is not aligned to 16 bytes", address);
    memset(map, 0, sizeof *map);
    return CUDA_SUCCESS;
}
