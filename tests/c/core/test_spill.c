/* Serving requests from the host while the device is full. */
#include <treering/internal/spill_on_demand.h>

#include "driver.h"
#include "tagged.h"

/* Returns the block that fills the device. */
static char *start_full(size_t spill_limit_bytes, unsigned flags) {
    start(32 * MIB, flags);
    OK(treering_set_spill_limit(allocator, spill_limit_bytes));
    return take(32 * MIB);
}

static bool is_on_host(const char *address) {
    treering_sim_location location;
    assert_true(treering_sim_locate((uintptr_t)address, &location));
    return location.device == TREERING_SIM_HOST;
}

static treering_status try_size(size_t size_bytes) {
    return try_taking(request_for(size_bytes, NULL), TREERING_NO_TAG);
}

TEST(a_request_spills_only_while_the_device_is_full) {
    char *resident = start_full(64 * MIB, 0);
    assert_int_equal(treering_sim_pinned_bytes(), 0);
    char *spilled = take_filled(8 * MIB, TREERING_NO_TAG, 1);
    assert_true(is_on_host(spilled) && is_mapped(spilled + 8 * MIB));
    assert_non_null(strstr(treering_last_error(), "device 0 has no room"));
    assert_filled(spilled, 8 * MIB, 1);
    give(resident);
    assert_false(is_on_host(take(8 * MIB)));
    give(spilled);
    assert_int_equal(treering_sim_pinned_bytes(), 0);
}

TEST(and_only_after_every_other_remedy) {
    char *resident = start_full(64 * MIB, 0);
    CUstream stream = new_stream();
    OK(treering_record_stream(allocator, resident, 0, stream, true));
    treering_sim_hold_stream(stream, true);
    fill(resident, MIB, 1, stream);
    give(resident);
    assert_false(is_on_host(take_tagged(32 * MIB, tag_named("t"))));
}

TEST(spilled_blocks_are_counted_apart_from_the_device) {
    start_full(64 * MIB, 0);
    char *spilled = take_tagged(40 * MIB + 512, tag_named("t"));
    OK(treering_check(allocator, 0));
    treering_stats now = stats();
    assert_int_equal(now.allocated_bytes[TREERING_ALL].peak, 32 * MIB);
    assert_int_equal(now.reserved_bytes[TREERING_ALL].peak, 32 * MIB);
    assert_true(now.spilled_bytes.current == 40 * MIB + 512 &&
                now.spill_reserved_bytes == 42 * MIB);
    assert_int_equal(now.out_of_memory_count, 0);
    assert_true(span_of(spilled).state == TREERING_SPAN_SPILLED && !span_of(spilled).tag);
    FAILS(try_exporting(spilled), TREERING_UNSUPPORTED, "spilled");
    give(spilled);
    assert_true(!stats().spilled_bytes.current &&
                stats().all_time_peak_spilled_bytes == 40 * MIB + 512);
}

TEST(small_blocks_share_a_host_page) {
    start_full(2 * MIB, 0);
    for (int i = 0; i < 100; i++) {
        assert_true(is_on_host(take(10000)));
    }
}

TEST(a_free_does_not_wait_and_a_later_request_returns_the_pages) {
    char *resident = start_full(64 * MIB, 0);
    treering_sim_hold_stream(NULL, true);
    char *spilled = take_filled(8 * MIB, TREERING_NO_TAG, 1);
    give(resident);
    uint64_t wait_count = treering_sim_get_counts().blocking_waits;
    give(spilled);
    give(take(8 * MIB));
    OK(treering_check(allocator, 0));
    assert_int_equal(treering_sim_get_counts().blocking_waits, wait_count);
    assert_int_equal(treering_sim_pinned_bytes(), 8 * MIB);
    OK(cuCtxSynchronize());
    give(take(8 * MIB));
    assert_int_equal(treering_sim_pinned_bytes(), 0);

    uint64_t scope_count = treering_sim_call_count("cuCtxGetCurrent");
    give(take(8 * MIB));
    assert_int_equal(treering_sim_call_count("cuCtxGetCurrent"), scope_count);
}

TEST(they_outlast_work_on_unrecorded_streams_and_on_peers) {
    start_full(64 * MIB, 0);
    OK(treering_enable_peer_access(allocator, 0, 1));
    for (int device = 0; device < 2; device++) {
        use_device(device);
        char *spilled = take(8 * MIB);
        free_under_unrecorded_work(spilled, 8 * MIB);
        assert_true(is_on_host(spilled));
        OK(cuCtxSynchronize());
        give(take(1));
        assert_false(is_mapped(spilled + 4 * MIB));
    }
}

TEST(before_cuda_12_5_the_next_request_waits_for_the_device) {
    give(start_full(64 * MIB, 0));
    tr_driver complete = tr_cuda;
    tr_cuda.cuCtxRecordEvent = NULL;
    free_under_unrecorded_work(take(40 * MIB), 40 * MIB);
    assert_int_equal(treering_sim_pinned_bytes(), 40 * MIB);
    take(2 * MIB);
    tr_cuda = complete;
    assert_int_equal(treering_sim_pinned_bytes(), 0);
}

static tr_driver actual;
static size_t opened_to_host_bytes;

static CUresult note_grant(CUdeviceptr address, size_t size_bytes, const CUmemAccessDesc *access,
                           size_t count) {
    opened_to_host_bytes +=
        access->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? size_bytes : 0;
    return actual.cuMemSetAccess(address, size_bytes, access, count);
}

TEST(host_pages_are_opened_to_the_processor) {
    start_full(64 * MIB, 0);
    actual = tr_cuda;
    tr_cuda.cuMemSetAccess = note_grant;
    take(8 * MIB);
    tr_cuda = actual;
    assert_int_equal(opened_to_host_bytes, 8 * MIB);
}

TEST(the_limit_counts_freed_pages_only_until_they_can_be_waited_for) {
    start_full(8 * MIB, 0);
    char *spilled = take(8 * MIB);
    CUstream stream = new_stream();
    OK(treering_record_stream(allocator, spilled, 0, stream, true));
    treering_sim_hold_stream(stream, true);
    fill(spilled, 8 * MIB, 1, stream);
    give(spilled);
    OK(treering_check(allocator, 0));
    assert_true(is_on_host(serve(request_for(8 * MIB, new_stream()))));
    FAILS(try_size(1), TREERING_OUT_OF_MEMORY,
          "nor can it spill to the host: the spill limit of 8388608 bytes would be passed");
    assert_int_equal(stats().out_of_memory_count, 1);
}

TEST(one_limit_covers_every_device) {
    start_full(40 * MIB, 0);
    char *spilled = take(8 * MIB);
    treering_request remote = {.size_bytes = 34 * MIB, .device = 1};
    FAILS(try_taking(remote, TREERING_NO_TAG), TREERING_OUT_OF_MEMORY, "with 8388608 in use");
    give(spilled);
    assert_true(is_on_host(serve(remote)));
}

TEST(a_driver_without_host_pages_or_a_full_host_is_named) {
    start_full(64 * MIB, 0);
    treering_sim_refuse_host_pages(true);
    FAILS(treering_probe_spill(allocator, 0), TREERING_UNSUPPORTED, "cannot map host pages");
    FAILS(try_size(MIB), TREERING_OUT_OF_MEMORY, "cannot map host pages");
    treering_sim_refuse_host_pages(false);
    OK(treering_probe_spill(allocator, 0));
    treering_sim_limit_pinned_bytes(4 * MIB);
    FAILS(try_size(6 * MIB), TREERING_OUT_OF_MEMORY, "to the host: cuMemCreate failed");
    assert_int_equal(treering_sim_pinned_bytes(), 0);
}

TEST(a_pool_never_spills_and_nothing_does_without_a_limit) {
    start_full(64 * MIB, 0);
    treering_request request = request_for(MIB, NULL);
    OK(treering_pool_create(allocator, 0, NULL, NULL, &request.pool));
    assert_int_equal(try_taking(request, TREERING_NO_TAG), TREERING_OUT_OF_MEMORY);
    OK(treering_set_spill_limit(allocator, 0));
    assert_int_equal(try_size(MIB), TREERING_OUT_OF_MEMORY);
    assert_null(strstr(treering_last_error(), "spill"));
    FAILS(treering_set_spill_limit(NULL, 0), TREERING_INVALID_ARGUMENT, "NULL");
}

TEST(pages_that_a_graph_may_use_stay_until_a_trim) {
    start_full(64 * MIB, 0);
    char *workspace = take(8 * MIB);
    OK(treering_capture_begin(allocator, 0));
    give(workspace);
    OK(treering_capture_end(allocator, 0));
    give(take(MIB));
    assert_true(is_on_host(workspace));
    OK(treering_trim(allocator, 0));
    assert_int_equal(treering_sim_pinned_bytes(), 0);
}

TEST(without_aliases_the_page_behind_a_block_counts_against_the_limit) {
    start_full(10 * MIB, TREERING_NO_STITCHING);
    assert_true(is_on_host(take(8 * MIB) + 8 * MIB));
    assert_int_equal(stats().spill_reserved_bytes, 10 * MIB);
}

TEST(on_demand_a_refusal_counts_only_once_the_spill_has_failed_too) {
    start_full(8 * MIB, 0);
    treering_spill_only_on_demand(allocator);
    treering_request request = request_for(8 * MIB, NULL);
    void *block = NULL;
    assert_int_equal(try_size(8 * MIB), TREERING_OUT_OF_MEMORY);
    OK(treering_spill(allocator, &request, &block));
    assert_true(is_on_host(block) && stats().out_of_memory_count == 0);
    assert_int_equal(try_size(8 * MIB), TREERING_OUT_OF_MEMORY);
    FAILS(treering_spill(allocator, &request, &block), TREERING_OUT_OF_MEMORY, "spill limit");
    assert_true(strstr(treering_last_error(), "no room") && stats().out_of_memory_count == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_HOST(a_request_spills_only_while_the_device_is_full),
        WITH_HOST(and_only_after_every_other_remedy),
        WITH_HOST(spilled_blocks_are_counted_apart_from_the_device),
        WITH_HOST(small_blocks_share_a_host_page),
        WITH_HOST(a_free_does_not_wait_and_a_later_request_returns_the_pages),
        WITH_HOST(they_outlast_work_on_unrecorded_streams_and_on_peers),
        WITH_HOST(before_cuda_12_5_the_next_request_waits_for_the_device),
        WITH_HOST(host_pages_are_opened_to_the_processor),
        WITH_HOST(the_limit_counts_freed_pages_only_until_they_can_be_waited_for),
        WITH_HOST(one_limit_covers_every_device),
        WITH_HOST(a_driver_without_host_pages_or_a_full_host_is_named),
        WITH_HOST(a_pool_never_spills_and_nothing_does_without_a_limit),
        WITH_HOST(pages_that_a_graph_may_use_stay_until_a_trim),
        WITH_HOST(without_aliases_the_page_behind_a_block_counts_against_the_limit),
        WITH_HOST(on_demand_a_refusal_counts_only_once_the_spill_has_failed_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
