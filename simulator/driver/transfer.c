/* Copies and fills. The forms without a stream use the legacy one, and block only where the
 * driver promises to: until a copy has finished with the host's memory. */
#include "device/address_space.h"
#include "device/capture.h"
#include "device/host_memory.h"
#include "driver/handles.h"
#include "driver/results.h"

static CUresult submit(CUstream stream, sim_work work, bool blocks) {
    sim_queue *queue = NULL;
    SIM_TRY(sim_resolve_stream(stream, &queue));
    if (work.size_bytes == 0) {
        return CUDA_SUCCESS;
    }
    SIM_REQUIRE(work.destination && (work.source || work.kind == SIM_FILL),
                CUDA_ERROR_INVALID_VALUE, "an address is NULL");
    sim_results_answer(queue, &work);
    SIM_TRY(sim_submit(queue, &work));
    return blocks ? sim_finish(sim_queue_tail(queue)) : CUDA_SUCCESS;
}

static sim_work copy(uint64_t destination, uint64_t source, size_t size_bytes) {
    return (sim_work){
        .kind = SIM_COPY, .destination = destination, .source = source, .size_bytes = size_bytes};
}

static CUresult copy_now(uint64_t destination, uint64_t source, size_t size_bytes) {
    bool to_device = sim_is_device_address(destination);
    bool blocks = !to_device || !sim_is_device_address(source);
    if (to_device && sim_is_pageable(source, size_bytes)) {
        /* Earlier work has finished and the bytes are staged, but they need not have arrived. */
        sim_queue *legacy = sim_legacy_queue(sim_current_device());
        SIM_TRY(sim_capture_check_legacy_use(legacy));
        sim_queue_order_with_legacy(legacy);
        SIM_TRY(sim_finish(sim_queue_tail(legacy)));
        blocks = false;
    }
    return submit(CU_STREAM_LEGACY, copy(destination, source, size_bytes), blocks);
}

#define COPIES(blocking_name, queued_name, destination_type, source_type)               \
    CUresult blocking_name(destination_type to, source_type from, size_t size_bytes) {  \
        SIM_ENTER(SIM_NEEDS_CONTEXT | SIM_UNSAFE_IN_CAPTURE);                           \
        return copy_now((uintptr_t)to, (uintptr_t)from, size_bytes);                    \
    }                                                                                   \
    CUresult queued_name(destination_type to, source_type from, size_t size_bytes,      \
                         CUstream stream) {                                             \
        SIM_ENTER(SIM_NEEDS_CONTEXT);                                                   \
        return submit(stream, copy((uintptr_t)to, (uintptr_t)from, size_bytes), false); \
    }

COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr)
COPIES(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, const void *)
COPIES(cuMemcpyDtoH, cuMemcpyDtoHAsync, void *, CUdeviceptr)
COPIES(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr)

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size_bytes, CUstream stream) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    SIM_REQUIRE(to_context && from_context, CUDA_ERROR_INVALID_CONTEXT, "a context is NULL");
    sim_work work = copy(to, from, size_bytes);
    work.via_host = true;
    return submit(stream, work, false);
}

static CUresult fill(CUdeviceptr address, uint64_t value, size_t value_bytes, size_t count,
                     CUstream stream) {
    SIM_REQUIRE(address % value_bytes == 0, CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
    SIM_REQUIRE(count <= SIZE_MAX / value_bytes, CUDA_ERROR_INVALID_VALUE, "the size overflows");
    return submit(stream, sim_fill(address, value, value_bytes, count), false);
}

#define FILLS(unordered_name, queued_name, value_type)                                           \
    CUresult unordered_name(CUdeviceptr address, value_type value, size_t count) {               \
        SIM_ENTER(SIM_NEEDS_CONTEXT | SIM_UNSAFE_IN_CAPTURE);                                    \
        return fill(address, value, sizeof value, count, CU_STREAM_LEGACY);                      \
    }                                                                                            \
    CUresult queued_name(CUdeviceptr address, value_type value, size_t count, CUstream stream) { \
        SIM_ENTER(SIM_NEEDS_CONTEXT);                                                            \
        return fill(address, value, sizeof value, count, stream);                                \
    }

FILLS(cuMemsetD8, cuMemsetD8Async, unsigned char)
FILLS(cuMemsetD16, cuMemsetD16Async, unsigned short)
FILLS(cuMemsetD32, cuMemsetD32Async, unsigned int)

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned int flags) {
    SIM_ENTER(SIM_NEEDS_CONTEXT);
    (void)flags;
    return fill(address, value, sizeof value, 1, stream);
}
