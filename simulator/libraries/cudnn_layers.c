/* cuDNN's handles, and its older routines: batch normalisation, CTC loss and grid sampling. None is
 * given a workspace. */
#include "libraries/cudnn.h"

typedef const void *opaque;

CUDNN_OBJECT(, cudnn_handle)
CUDNN_OBJECT(TensorDescriptor, cudnn_tensor)
CUDNN_OBJECT(ActivationDescriptor, char)
CUDNN_OBJECT(CTCLossDescriptor, char)
CUDNN_OBJECT(SpatialTransformerDescriptor, char)

SIM_EXPORT int cudnnSetStream(cudnn_handle *handle, CUstream stream) {
    handle->stream = stream;
    return CUDNN_SUCCESS;
}

SIM_EXPORT int cudnnGetStream(const cudnn_handle *handle, CUstream *stream) {
    *stream = handle->stream;
    return CUDNN_SUCCESS;
}

SIM_EXPORT void cudnnGetLastErrorString(char *message, size_t capacity_bytes) {
    if (capacity_bytes > 0) {
        *message = '\0';
    }
}

SIM_EXPORT int cudnnSetTensorNdDescriptor(cudnn_tensor *tensor, int type, int rank,
                                          const int *sizes, const int *strides) {
    if (rank < 0 || rank > CUDNN_MAX_RANK) {
        return CUDNN_BAD_PARAM;
    }
    *tensor = (cudnn_tensor){.type = type, .rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        tensor->sizes[axis] = sizes[axis];
        tensor->strides[axis] = strides[axis];
    }
    return CUDNN_SUCCESS;
}

SIM_EXPORT int cudnnGetTensorNdDescriptor(const cudnn_tensor *tensor, int room, int *type,
                                          int *rank, int *sizes, int *strides) {
    *type = tensor->type;
    *rank = tensor->rank;
    for (int axis = 0; axis < tensor->rank && axis < room; axis++) {
        sizes[axis] = (int)tensor->sizes[axis];
        strides[axis] = (int)tensor->strides[axis];
    }
    return CUDNN_SUCCESS;
}

SIM_DOES_NOTHING(cudnnSetActivationDescriptor)
SIM_DOES_NOTHING(cudnnSetCTCLossDescriptorEx)
SIM_DOES_NOTHING(cudnnSetCTCLossDescriptor_v9)
SIM_DOES_NOTHING(cudnnSetSpatialTransformerNdDescriptor)

CUDNN_ROUTINE(cudnnBatchNormalizationForwardInference)
CUDNN_ROUTINE(cudnnBatchNormalizationForwardTrainingEx)
CUDNN_ROUTINE(cudnnBatchNormalizationBackwardEx)
CUDNN_ROUTINE(cudnnCTCLoss)
CUDNN_ROUTINE(cudnnCTCLoss_v8)
CUDNN_ROUTINE(cudnnSpatialTfGridGeneratorForward)
CUDNN_ROUTINE(cudnnSpatialTfGridGeneratorBackward)
CUDNN_ROUTINE(cudnnSpatialTfSamplerForward)
CUDNN_ROUTINE(cudnnSpatialTfSamplerBackward)

/* A query whose last parameter, after the ones listed, gets a size of 0. */
#define NEEDS_NO_BYTES(name, ...)                                         \
    SIM_EXPORT int name(opaque handle, __VA_ARGS__, size_t *size_bytes) { \
        *size_bytes = 0;                                                  \
        return CUDNN_SUCCESS;                                             \
    }

NEEDS_NO_BYTES(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, int mode, int operations,
               opaque x, opaque z, opaque y, opaque statistics, opaque activation)
NEEDS_NO_BYTES(cudnnGetBatchNormalizationBackwardExWorkspaceSize, int mode, int operations,
               opaque x, opaque y, opaque dy, opaque dz, opaque dx, opaque statistics,
               opaque activation)
NEEDS_NO_BYTES(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, int mode, int operations,
               opaque activation, opaque x)
NEEDS_NO_BYTES(cudnnGetCTCLossWorkspaceSize, opaque scores, opaque gradients, opaque labels,
               opaque label_lengths, opaque input_lengths, int algorithm, opaque loss)
NEEDS_NO_BYTES(cudnnGetCTCLossWorkspaceSize_v8, int algorithm, opaque loss, opaque scores,
               opaque gradients)
