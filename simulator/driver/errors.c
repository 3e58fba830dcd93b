#include "driver/errors.h"

#define ERROR(driver, runtime, text) \
    {CUDA_ERROR_##driver, "CUDA_ERROR_" #driver, "cudaError" #runtime, text}

static const sim_error errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    ERROR(INVALID_VALUE, InvalidValue, "invalid argument"),
    ERROR(OUT_OF_MEMORY, MemoryAllocation, "out of memory"),
    ERROR(NOT_INITIALIZED, InitializationError, "initialization error"),
    ERROR(DEINITIALIZED, CudartUnloading, "driver shutting down"),
    ERROR(NO_DEVICE, NoDevice, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, InvalidDevice, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, DeviceUninitialized, "invalid device context"),
    ERROR(ECC_UNCORRECTABLE, ECCUncorrectable, "uncorrectable ECC error encountered"),
    ERROR(PEER_ACCESS_UNSUPPORTED, PeerAccessUnsupported,
          "peer access is not supported between these devices"),
    ERROR(OPERATING_SYSTEM, OperatingSystem,
          "OS call failed or operation not supported on this OS"),
    ERROR(INVALID_HANDLE, InvalidResourceHandle, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, IllegalState, "the operation cannot be performed in the present state"),
    ERROR(NOT_FOUND, SymbolNotFound, "named symbol not found"),
    ERROR(NOT_READY, NotReady, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, IllegalAddress, "an illegal memory access was encountered"),
    ERROR(PEER_ACCESS_ALREADY_ENABLED, PeerAccessAlreadyEnabled, "peer access is already enabled"),
    ERROR(PEER_ACCESS_NOT_ENABLED, PeerAccessNotEnabled, "peer access has not been enabled"),
    ERROR(CONTEXT_IS_DESTROYED, ContextIsDestroyed, "context is destroyed"),
    ERROR(ASSERT, Assert, "device-side assert triggered"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, HostMemoryAlreadyRegistered,
          "part of the range is already mapped"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, HostMemoryNotRegistered,
          "the pointer is not in a registered region"),
    ERROR(LAUNCH_FAILED, LaunchFailure, "unspecified launch failure"),
    ERROR(NOT_PERMITTED, NotPermitted, "operation not permitted"),
    ERROR(NOT_SUPPORTED, NotSupported, "operation not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, StreamCaptureUnsupported,
          "operation not permitted when stream is capturing"),
    ERROR(STREAM_CAPTURE_INVALIDATED, StreamCaptureInvalidated,
          "operation failed due to a previous error during capture"),
    ERROR(STREAM_CAPTURE_MERGE, StreamCaptureMerge,
          "operation would merge separate capture sequences"),
    ERROR(STREAM_CAPTURE_UNMATCHED, StreamCaptureUnmatched,
          "capture was not ended in the stream where it began"),
    ERROR(STREAM_CAPTURE_UNJOINED, StreamCaptureUnjoined, "capturing stream has unjoined work"),
    ERROR(STREAM_CAPTURE_ISOLATION, StreamCaptureIsolation,
          "dependency created on uncaptured work in another stream"),
    ERROR(STREAM_CAPTURE_IMPLICIT, StreamCaptureImplicit,
          "operation would make the legacy stream depend on a capturing blocking stream"),
    ERROR(CAPTURED_EVENT, CapturedEvent,
          "operation not permitted on an event last recorded in a capturing stream"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, StreamCaptureWrongThread,
          "capture was not ended by the thread that began it"),
    ERROR(UNKNOWN, Unknown, "unknown error"),
};

const sim_error *sim_find_error(int code) {
    for (size_t index = 0; index < SIM_COUNT(errors); index++) {
        if ((int)errors[index].code == code) {
            return &errors[index];
        }
    }
    return NULL;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
    const sim_error *error = sim_find_error((int)code);
    *name = error ? error->driver_name : NULL;
    return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **description) {
    const sim_error *error = sim_find_error((int)code);
    *description = error ? error->description : NULL;
    return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
