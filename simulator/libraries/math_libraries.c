/* cuBLAS, cuBLASLt and cuFFT, as far as PyTorch calls them. Each routine queues one kernel on its
 * handle's stream. A definition names only the leading parameters that it reads. */
#include "libraries/runtime.h"

enum { SUCCESS = 0, EXECUTION_FAILED = 13 };

typedef struct {
    CUstream stream;
    int math_mode, pointer_mode;
} blas_handle;

static int launch(CUstream stream) {
    return sim_runtime_launch(stream) == CUDA_SUCCESS ? SUCCESS : EXECUTION_FAILED;
}

#define DOES_NOTHING(name)      \
    SIM_EXPORT int name(void) { \
        return SUCCESS;         \
    }

/* ---- cuBLAS ---- */

SIM_EXPORT int cublasCreate_v2(blas_handle **handle) {
    *handle = sim_allocate_zeroed(sizeof **handle);
    return SUCCESS;
}

SIM_EXPORT int cublasDestroy_v2(blas_handle *handle) {
    free(handle);
    return SUCCESS;
}

#define PROPERTY(setter, getter, field)                                            \
    SIM_EXPORT int setter(blas_handle *handle, __typeof__(handle->field) value) {  \
        handle->field = value;                                                     \
        return SUCCESS;                                                            \
    }                                                                              \
    SIM_EXPORT int getter(blas_handle *handle, __typeof__(&handle->field) value) { \
        *value = handle->field;                                                    \
        return SUCCESS;                                                            \
    }

PROPERTY(cublasSetStream_v2, cublasGetStream_v2, stream)
PROPERTY(cublasSetMathMode, cublasGetMathMode, math_mode)
PROPERTY(cublasSetPointerMode_v2, cublasGetPointerMode_v2, pointer_mode)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSetSmCountTarget)

#define ROUTINE(name)                                \
    SIM_EXPORT int name(const blas_handle *handle) { \
        return launch(handle->stream);               \
    }
#define ROUTINES(name) \
    ROUTINE(cublasS##name) ROUTINE(cublasD##name) ROUTINE(cublasC##name) ROUTINE(cublasZ##name)

ROUTINES(gemm_v2)
ROUTINES(gemmBatched)
ROUTINES(gemmStridedBatched)
ROUTINES(gemv_v2)
ROUTINES(trsm_v2)
ROUTINES(trsmBatched)
ROUTINES(geqrfBatched)
ROUTINES(getrfBatched)
ROUTINE(cublasSdot_v2)
ROUTINE(cublasDdot_v2)
ROUTINE(cublasCdotc_v2)
ROUTINE(cublasCdotu_v2)
ROUTINE(cublasZdotc_v2)
ROUTINE(cublasZdotu_v2)
ROUTINE(cublasDotEx)
ROUTINE(cublasSgemmEx)
ROUTINE(cublasGemmEx)
ROUTINE(cublasGemmStridedBatchedEx)

/* ---- cuBLASLt ---- */

#define DESCRIPTOR(name)                          \
    SIM_EXPORT int name##Create(void **created) { \
        static char any_descriptor;               \
        *created = &any_descriptor;               \
        return SUCCESS;                           \
    }                                             \
    DOES_NOTHING(name##Destroy)                   \
    DOES_NOTHING(name##SetAttribute)

DESCRIPTOR(cublasLt)
DESCRIPTOR(cublasLtMatmulDesc)
DESCRIPTOR(cublasLtMatmulPreference)
DESCRIPTOR(cublasLtMatrixLayout)

typedef const void *opaque;

SIM_EXPORT int cublasLtMatmulAlgoGetHeuristic(opaque handle, opaque operation, opaque a, opaque b,
                                              opaque c, opaque d, opaque preference, int wanted,
                                              void *results, int *found) {
    enum { RESULT_BYTES = 96 };
    memset(results, 0, RESULT_BYTES);
    *found = 1;
    return SUCCESS;
}

SIM_EXPORT int cublasLtMatmul(opaque handle, opaque operation, opaque alpha, opaque a,
                              opaque a_layout, opaque b, opaque b_layout, opaque beta, opaque c,
                              opaque c_layout, opaque d, opaque d_layout, opaque algorithm,
                              opaque workspace, size_t workspace_bytes, CUstream stream) {
    return launch(stream);
}

/* ---- cuFFT ---- */

/* PyTorch sets a plan's stream just before each transform, on the same thread. */
static _Thread_local CUstream transform_stream;

SIM_EXPORT int cufftCreate(int *plan) {
    *plan = 1;
    return SUCCESS;
}

SIM_EXPORT int cufftXtMakePlanMany(int plan, int rank, opaque sizes, opaque input_shape,
                                   long long input_stride, long long input_distance, int input_type,
                                   opaque output_shape, long long output_stride,
                                   long long output_distance, int output_type, long long batch,
                                   size_t *workspace_bytes) {
    *workspace_bytes = 0;
    return SUCCESS;
}

SIM_EXPORT int cufftSetStream(int plan, CUstream stream) {
    transform_stream = stream;
    return SUCCESS;
}

SIM_EXPORT int cufftXtExec(void) {
    return launch(transform_stream);
}

DOES_NOTHING(cufftDestroy)
DOES_NOTHING(cufftSetAutoAllocation)
DOES_NOTHING(cufftSetWorkArea)
