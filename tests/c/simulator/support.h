/* What the simulator's tests share: a fresh device for each test, and short ways to use it. */
#ifndef SIMULATOR_TEST_SUPPORT_H
#define SIMULATOR_TEST_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <cuda.h>

#include "treering/simulator_host.h"

#define PAGE TREERING_SIM_GRANULARITY_BYTES
#define GIB ((uint64_t)1 << 30)
#define INVALID CUDA_ERROR_INVALID_VALUE

static CUcontext contexts[2];
static uint64_t expected_violations;

#define OK(call) assert_int_equal((call), CUDA_SUCCESS)

/* The call must fail with `error`, and be recorded as one broken rule. */
#define BREAKS_RULE(call, error)                                                       \
    do {                                                                               \
        assert_int_equal((call), (error));                                             \
        assert_int_equal(treering_sim_get_counts().violations, ++expected_violations); \
    } while (0)

static inline treering_sim_config two_devices(void) {
    return (treering_sim_config){.capacity_bytes = 80 * GIB,
                                 .context_bytes = 200 * PAGE,
                                 .queue_depth = 1000,
                                 .device_count = 2,
                                 .peer_access = true};
}

static inline void start(treering_sim_config config) {
    treering_sim_reset(&config);
    expected_violations = 0;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&contexts[0], 0));
    OK(cuDevicePrimaryCtxRetain(&contexts[1], 1));
    OK(cuCtxSetCurrent(contexts[0]));
}

static inline void start_with_seed(uint64_t seed) {
    treering_sim_config config = two_devices();
    config.seed = seed;
    start(config);
}

static inline int set_up(void **state) {
    (void)state;
    start(two_devices());
    return 0;
}

static inline int check_no_other_rule_was_broken(void **state) {
    (void)state;
    return treering_sim_get_counts().violations == expected_violations ? 0 : -1;
}

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, check_no_other_rule_was_broken)

static inline CUmemAllocationProp on_device(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

static inline CUmemGenericAllocationHandle create(size_t size_bytes) {
    CUmemAllocationProp properties = on_device(0);
    CUmemGenericAllocationHandle handle = 0;
    OK(cuMemCreate(&handle, size_bytes, &properties, 0));
    return handle;
}

static inline CUdeviceptr reserve(size_t size_bytes) {
    CUdeviceptr address = 0;
    OK(cuMemAddressReserve(&address, size_bytes, 0, 0, 0));
    return address;
}

static inline CUresult grant(CUdeviceptr address, size_t size_bytes, int device) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(address, size_bytes, &access, 1);
}

/* Maps a handle at a new address, ready for use. */
static inline CUdeviceptr map(CUmemGenericAllocationHandle handle, size_t size_bytes) {
    CUdeviceptr address = reserve(size_bytes);
    OK(cuMemMap(address, size_bytes, 0, handle, 0));
    OK(grant(address, size_bytes, 0));
    return address;
}

static inline CUdeviceptr new_page(void) {
    return map(create(PAGE), PAGE);
}

static inline CUstream new_stream(void) {
    CUstream stream = NULL;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static inline CUevent recorded_on(CUstream stream) {
    CUevent event = NULL;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
}

static inline void launch(CUstream stream) {
    OK(cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
}

/* Reads through `stream`, and waits for nothing else. */
static inline uint32_t word_at(CUdeviceptr address, CUstream stream) {
    uint32_t word = 0;
    OK(cuMemcpyDtoHAsync(&word, address, sizeof word, stream));
    return word;
}

static inline size_t free_bytes(void) {
    size_t available = 0;
    size_t total = 0;
    OK(cuMemGetInfo(&available, &total));
    return available;
}

#endif
