/* Injected faults, and devices that are configured to misbehave. */
#include "support.h"

#define NO_MEMORY CUDA_ERROR_OUT_OF_MEMORY

static CUresult try_create(bool rdma_capable) {
    CUmemAllocationProp properties = on_device(0);
    properties.allocFlags.gpuDirectRDMACapable = rdma_capable;
    CUmemGenericAllocationHandle handle = 0;
    return cuMemCreate(&handle, PAGE, &properties, 0);
}

static int attribute(CUdevice_attribute name) {
    int value = -1;
    OK(cuDeviceGetAttribute(&value, name, 0));
    return value;
}

static void start_with_vmm(treering_sim_vmm vmm) {
    treering_sim_config config = two_devices();
    config.vmm = vmm;
    start(config);
}

TEST(a_named_call_fails_at_its_turn_and_has_no_effect) {
    treering_sim_fail_call("cuMemCreate", 2, 2, NO_MEMORY);
    OK(try_create(false));
    reserve(PAGE);
    assert_int_equal(try_create(false), NO_MEMORY);
    assert_int_equal(try_create(false), NO_MEMORY);
    OK(try_create(false));
    assert_int_equal(treering_sim_get_counts().live_handles, 2);
    assert_int_equal(treering_sim_failed_calls(NULL), 2);
}

TEST(create_map_and_set_access_can_each_run_out_of_memory) {
    const char *names[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    for (uint64_t nth = 1; nth <= 3; nth++) {
        CUdeviceptr address = reserve(PAGE);
        CUmemAllocationProp properties = on_device(0);
        CUmemGenericAllocationHandle handle = 0;
        treering_sim_fail_call(NULL, nth, 1, NO_MEMORY);
        CUresult result = cuMemCreate(&handle, PAGE, &properties, 0);
        result = result ? result : cuMemMap(address, PAGE, 0, handle, 0);
        result = result ? result : grant(address, PAGE, 0);
        assert_int_equal(result, NO_MEMORY);
        const char *failed = NULL;
        assert_int_equal(treering_sim_failed_calls(&failed), 1);
        assert_string_equal(failed, names[nth - 1]);
    }
}

TEST(calls_that_skip_the_lock_fail_too) {
    unsigned long long id = 0;
    treering_sim_fail_call("cuStreamGetId", 1, 1, CUDA_ERROR_UNKNOWN);
    assert_int_equal(cuStreamGetId(NULL, &id), CUDA_ERROR_UNKNOWN);
    OK(cuStreamGetId(NULL, &id));
}

TEST(a_sticky_error_stays) {
    CUevent event = recorded_on(NULL);
    treering_sim_set_sticky_error(CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(cuEventQuery(event), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(try_create(false), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(nothing_works_after_shutdown) {
    CUcontext context = NULL;
    treering_sim_shut_down();
    assert_int_equal(cuCtxGetCurrent(&context), CUDA_ERROR_DEINITIALIZED);
    assert_int_equal(try_create(false), CUDA_ERROR_DEINITIALIZED);
}

TEST(another_process_can_take_what_is_free) {
    create(GIB);
    assert_int_equal(treering_sim_set_foreign_bytes(0, UINT64_MAX), 79 * GIB);
    assert_int_equal(try_create(false), NO_MEMORY);
    treering_sim_set_foreign_bytes(0, GIB);
    assert_int_equal(free_bytes(), 78 * GIB);
}

TEST(address_space_runs_out) {
    CUdeviceptr address = 0;
    assert_int_equal(cuMemAddressReserve(&address, (size_t)1 << 62, 0, 0, 0), NO_MEMORY);
    treering_sim_config config = two_devices();
    config.address_space_bytes = 3 * PAGE;
    start(config);
    CUdeviceptr first = reserve(2 * PAGE);
    assert_int_equal(cuMemAddressReserve(&address, 2 * PAGE, 0, 0, 0), NO_MEMORY);
    OK(cuMemAddressFree(first, 2 * PAGE));
    reserve(3 * PAGE);
}

TEST(vmm_can_be_missing_or_broken) {
    start_with_vmm(TREERING_SIM_VMM_MISSING);
    assert_int_equal(attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 0);
    assert_int_equal(try_create(false), CUDA_ERROR_NOT_SUPPORTED);

    start_with_vmm(TREERING_SIM_VMM_BROKEN);
    assert_int_equal(attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), 1);
    CUdeviceptr address = reserve(PAGE);
    OK(cuMemMap(address, PAGE, 0, create(PAGE), 0));
    assert_int_equal(grant(address, PAGE, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST(the_rdma_flag_can_fail_although_advertised) {
    OK(try_create(true));
    start_with_vmm(TREERING_SIM_VMM_RDMA_FAILS);
    assert_int_equal(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED), 1);
    assert_int_not_equal(try_create(true), CUDA_SUCCESS);
    OK(try_create(false));
}

TEST(a_full_device_can_say_that_it_is_not_ready) {
    start_with_vmm(TREERING_SIM_VMM_NOT_READY);
    OK(try_create(false));
    treering_sim_set_foreign_bytes(0, UINT64_MAX);
    assert_int_equal(try_create(false), CUDA_ERROR_NOT_READY);
}

TEST(a_driver_can_have_no_device) {
    treering_sim_reset(&(treering_sim_config){.device_count = 0});
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    assert_int_equal(try_create(false), CUDA_ERROR_NOT_INITIALIZED);
}

TEST(the_environment_changes_the_defaults) {
    setenv("_TREERING_SIM_CAPACITY", "8388608", 1);
    setenv("_TREERING_SIM_VMM", "rdma-fails", 1);
    setenv("TREERING_SIM_DEVICES", "3", 1);
    setenv("TREERING_SIM_SEED", "7", 1);
    treering_sim_config config = treering_sim_default_config();
    assert_int_equal(config.capacity_bytes, 4 * PAGE);
    assert_int_equal(config.vmm, TREERING_SIM_VMM_RDMA_FAILS);
    assert_int_equal(config.device_count, 3);
    assert_int_equal(config.seed, 7);
}

TEST(a_reset_forgets_everything) {
    CUstream stream = new_stream();
    OK(cuMemsetD8Async(new_page(), 1, PAGE, stream));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    recorded_on(stream);
    treering_sim_shut_down();
    start(two_devices());
    treering_sim_counts counts = treering_sim_get_counts();
    assert_memory_equal(&counts, &(treering_sim_counts){0}, sizeof counts);
    assert_int_equal(word_at(new_page(), NULL), 0);
    BREAKS_RULE(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(a_named_call_fails_at_its_turn_and_has_no_effect),
        CASE(create_map_and_set_access_can_each_run_out_of_memory),
        CASE(calls_that_skip_the_lock_fail_too),
        CASE(a_sticky_error_stays),
        CASE(nothing_works_after_shutdown),
        CASE(another_process_can_take_what_is_free),
        CASE(address_space_runs_out),
        CASE(vmm_can_be_missing_or_broken),
        CASE(the_rdma_flag_can_fail_although_advertised),
        CASE(a_full_device_can_say_that_it_is_not_ready),
        CASE(a_driver_can_have_no_device),
        CASE(the_environment_changes_the_defaults),
        CASE(a_reset_forgets_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
