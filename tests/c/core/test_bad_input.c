#include <treering/share.h>

#include "support.h"

TEST(size_zero_gives_null_and_leaves_cuda_alone) {
    start(64 * MIB, 0);
    assert_null(take(0));
    give(NULL);
    OK(treering_trim(allocator, 0));
    assert_int_equal(memory_calls(), 0);
}

TEST(a_double_free_is_refused_and_harms_no_neighbour) {
    start(64 * MIB, 0);
    char *freed = take(1000);
    char *kept = take(1000);
    fill(kept, 1000, 5, NULL);
    give(freed);
    FAILS(treering_free(allocator, freed), TREERING_INVALID_POINTER, "freed already");
    assert_int_equal(stats().requested_bytes[TREERING_ALL].current, 1000);
    assert_filled(kept, 1000, 5);
}

TEST(foreign_and_interior_pointers_are_refused) {
    start(64 * MIB, 0);
    int on_the_host = 0;
    FAILS(treering_free(allocator, &on_the_host), TREERING_INVALID_POINTER, "not allocated here");
    char *block = take(4096);
    FAILS(treering_free(allocator, block + 512), TREERING_INVALID_POINTER, "no live block");
    FAILS(treering_record_stream(allocator, block + 512, 0, NULL, true), TREERING_INVALID_POINTER,
          "no live block");
    assert_int_equal(stats().blocks[TREERING_ALL].current, 1);
}

TEST(overflowing_and_impossible_sizes_are_refused_without_the_driver) {
    start(64 * MIB, 0);
    void *pointer = take(1);
    uint64_t calls = memory_calls();
    FAILS(treering_alloc(allocator, 0, SIZE_MAX, NULL, &pointer), TREERING_INVALID_ARGUMENT,
          "overflowed");
    assert_null(pointer);
    FAILS(treering_alloc(allocator, 0, (size_t)1 << 60, NULL, &pointer), TREERING_OUT_OF_MEMORY,
          "no device");
    FAILS(treering_alloc(allocator, 0, 1024 * MIB * 1024, NULL, &pointer), TREERING_OUT_OF_MEMORY,
          "whole device");
    assert_int_equal(memory_calls(), calls);
}

TEST(bad_devices_flags_and_sites_are_named) {
    start(64 * MIB, 0);
    void *pointer = NULL;
    treering_allocator *other = NULL;
    FAILS(treering_alloc(allocator, -1, 1, NULL, &pointer), TREERING_INVALID_ARGUMENT, "device -1");
    FAILS(treering_alloc(allocator, 2, 1, NULL, &pointer), TREERING_NO_DEVICE, "sees 2");
    FAILS(treering_enable_peer_access(allocator, 0, 2), TREERING_NO_DEVICE, "no CUDA device 2");
    FAILS(treering_set_limit(allocator, 64, 1), TREERING_INVALID_ARGUMENT, "device 64");
    FAILS(treering_record_stream(allocator, take(1), 64, NULL, true), TREERING_INVALID_ARGUMENT,
          "device 64");
    FAILS(treering_create(64, &other), TREERING_INVALID_ARGUMENT, "unknown flag");
    treering_request request = {.size_bytes = 1, .site = TREERING_MAX_SITES};
    FAILS(treering_alloc_request(allocator, &request, &pointer), TREERING_INVALID_ARGUMENT, "site");
    request = (treering_request){.size_bytes = 1, .future = 4};
    FAILS(treering_alloc_request(allocator, &request, &pointer), TREERING_INVALID_ARGUMENT, "0x4");
    FAILS(treering_capture_end(allocator, 0), TREERING_INVALID_ARGUMENT, "no capture");
}

TEST(null_arguments_are_refused) {
    start(64 * MIB, 0);
    void *block = take(1);
    const treering_status results[] = {
        treering_create(0, NULL),
        treering_probe(NULL, 0),
        treering_alloc(allocator, 0, 1, NULL, NULL),
        treering_free(NULL, block),
        treering_trim(NULL, 0),
        treering_get_stats(allocator, 0, NULL),
        treering_walk(allocator, 0, NULL, NULL),
        treering_find(allocator, block, NULL, NULL),
        treering_add_observer(allocator, NULL, NULL),
        treering_ledger_create(NULL),
        treering_ledger_add(NULL, 0, block, 1, 0),
        treering_pool_create(allocator, 0, NULL, NULL, NULL),
        treering_pool_set_no_split(NULL),
        treering_pool_claim(allocator, NULL, block),
        treering_export(allocator, block, NULL, 1, NULL, NULL),
        treering_import_open(0, NULL, 0, NULL, NULL),
        treering_import_enable_peer_access(NULL, 0),
    };
    for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
        assert_int_equal(results[i], TREERING_INVALID_ARGUMENT);
    }
}

static void start_with_vmm(treering_sim_vmm vmm) {
    treering_sim_config config = treering_sim_default_config();
    config.vmm = vmm;
    start_with(config, 0);
}

TEST(a_device_without_vmm_is_unsupported) {
    start_with_vmm(TREERING_SIM_VMM_MISSING);
    FAILS(treering_probe(allocator, 0), TREERING_UNSUPPORTED, "no virtual memory management");
}

TEST(vmm_that_is_advertised_but_broken_is_unsupported) {
    start_with_vmm(TREERING_SIM_VMM_BROKEN);
    FAILS(treering_probe(allocator, 0), TREERING_UNSUPPORTED, "cuMemSetAccess");
}

TEST(an_rdma_flag_that_fails_is_left_off) {
    start_with_vmm(TREERING_SIM_VMM_RDMA_FAILS);
    assert_non_null(take(3 * MIB));
}

TEST(not_ready_from_a_full_device_is_out_of_memory) {
    start_with_vmm(TREERING_SIM_VMM_NOT_READY);
    treering_sim_set_foreign_bytes(0, UINT64_MAX);
    FAILS(treering_probe(allocator, 0), TREERING_OUT_OF_MEMORY, "NOT_READY");
    treering_sim_set_foreign_bytes(0, 0);
    char *kept = take(3 * MIB);
    treering_sim_set_foreign_bytes(0, UINT64_MAX);
    void *pointer = NULL;
    assert_int_equal(treering_alloc(allocator, 0, 64 * MIB, NULL, &pointer),
                     TREERING_OUT_OF_MEMORY);
    give(kept);
    assert_non_null(take(3 * MIB));
}

TEST(a_request_outlasts_one_not_ready_from_any_step_of_a_mapping) {
    static const char *const calls[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    start(1024 * MIB, 0);
    OK(treering_probe(allocator, 0));
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        treering_sim_fail_call(calls[i], 1, 1, CUDA_ERROR_NOT_READY);
        assert_non_null(take(128 * MIB));
        assert_int_equal(treering_sim_failed_calls(NULL), 1);
    }
}

TEST(vmm_that_is_never_ready_on_an_empty_device_is_unsupported) {
    start(64 * MIB, 0);
    treering_sim_fail_call("cuMemSetAccess", 1, UINT64_MAX, CUDA_ERROR_NOT_READY);
    FAILS(treering_probe(allocator, 0), TREERING_UNSUPPORTED, "NOT_READY");
}

TEST(a_driver_without_a_gpu_says_so) {
    treering_sim_config config = treering_sim_default_config();
    config.device_count = 0;
    start_with(config, 0);
    assert_int_equal(treering_probe(allocator, 0), TREERING_NO_DEVICE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LISTED(size_zero_gives_null_and_leaves_cuda_alone),
        LISTED(a_double_free_is_refused_and_harms_no_neighbour),
        LISTED(foreign_and_interior_pointers_are_refused),
        LISTED(overflowing_and_impossible_sizes_are_refused_without_the_driver),
        LISTED(bad_devices_flags_and_sites_are_named),
        LISTED(null_arguments_are_refused),
        LISTED(a_device_without_vmm_is_unsupported),
        LISTED(vmm_that_is_advertised_but_broken_is_unsupported),
        LISTED(an_rdma_flag_that_fails_is_left_off),
        LISTED(not_ready_from_a_full_device_is_out_of_memory),
        LISTED(a_request_outlasts_one_not_ready_from_any_step_of_a_mapping),
        LISTED(vmm_that_is_never_ready_on_an_empty_device_is_unsupported),
        LISTED(a_driver_without_a_gpu_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
