/* The heap beside CUDA graphs: what they have baked in, and what a capture cannot stand. */
#include "support.h"

enum { SIZE = 8 << 20 };

static CUstream capturing;

static treering_pool *begin_capture(void) {
    treering_pool *pool = NULL;
    OK(treering_pool_create(allocator, 0, NULL, NULL, &pool));
    OK(treering_capture_begin(allocator, 0));
    capturing = new_stream();
    OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return pool;
}

static CUgraphExec end_capture(void) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(capturing, &graph));
    OK(treering_capture_end(allocator, 0));
    OK(cuGraphInstantiate(&executable, graph, 0));
    return executable;
}

/* The graph goes on writing to a block that has been freed, as to a cuBLAS workspace. */
static CUgraphExec bake_in_and_free(char *block, size_t size_bytes, treering_pool **pool) {
    *pool = begin_capture();
    fill(block, size_bytes, 1, capturing);
    CUgraphExec graph = end_capture();
    give(block);
    OK(cuCtxSynchronize());
    return graph;
}

static void assert_replay_spares(CUgraphExec graph, char *block, size_t size_bytes) {
    fill(block, size_bytes, 2, NULL);
    OK(cuCtxSynchronize());
    OK(cuGraphLaunch(graph, capturing));
    assert_filled(block, size_bytes, 2);
}

TEST(a_freed_workspace_stays_with_its_stream_until_the_graph_is_gone) {
    start(1024 * MIB, 0);
    treering_pool *pool = NULL;
    char *workspace = serve(request_for(SIZE, new_stream()));
    CUgraphExec graph = bake_in_and_free(workspace, SIZE, &pool);
    assert_replay_spares(graph, take(SIZE), SIZE);

    treering_pool_release(pool);
    assert_ptr_not_equal(take(SIZE), workspace); /* A replay may still be queued. */
    OK(treering_trim_pools(allocator, 0));
    assert_ptr_equal(take(SIZE), workspace);
}

TEST(pages_that_came_after_the_capture_still_move) {
    start(1024 * MIB, 0);
    begin_capture();
    end_capture();
    char *block = serve(request_for(SIZE, new_stream()));
    give(block);
    assert_ptr_equal(take(SIZE), block);
}

TEST(without_a_pool_the_graph_may_live_for_ever) {
    start(1024 * MIB, 0);
    char *workspace = serve(request_for(SIZE, new_stream()));
    OK(treering_capture_begin(allocator, 0));
    OK(treering_capture_end(allocator, 0));
    give(workspace);
    assert_ptr_not_equal(take(SIZE), workspace);
}

TEST(the_view_of_a_stitched_workspace_outlasts_a_trim) {
    start(1024 * MIB, 0);
    char *kept[2];
    make_holes(kept, 2, SIZE / 2);
    char *workspace = take(SIZE);
    assert_int_equal(stats().stitched_allocations, 1);
    treering_pool *pool = NULL;
    CUgraphExec graph = bake_in_and_free(workspace, SIZE, &pool);
    take(SIZE / 2);
    take(SIZE / 2);
    give(take(SIZE));
    OK(treering_trim(allocator, 0));
    assert_replay_spares(graph, kept[0], SIZE / 2);
}

TEST(the_address_of_a_borrowed_workspace_goes_to_no_other_stream) {
    start(1024 * MIB, 0);
    take(SIZE - 4096);
    char *lent = take(SIZE);
    give(lent);
    char *workspace = serve(request_for(SIZE / 2, new_stream()));
    assert_true(workspace > lent && workspace < lent + SIZE);
    treering_pool *pool = NULL;
    bake_in_and_free(workspace, SIZE / 2, &pool);
    OK(treering_trim(allocator, 0));
    take(SIZE / 2);
    assert_false(treering_sim_locate((uintptr_t)workspace, &(treering_sim_location){0}));
}

TEST(a_full_device_takes_baked_in_pages_back_as_pytorch_does) {
    start(SIZE, 0);
    treering_pool *pool = NULL;
    bake_in_and_free(serve(request_for(SIZE, new_stream())), SIZE, &pool);
    take(SIZE);
}

static void fail_during_a_capture(const char *call, uint64_t nth) {
    start(1024 * MIB, 0);
    take(1);
    treering_request request = {.size_bytes = SIZE, .pool = begin_capture()};
    request.stream = capturing;
    uint64_t unmapped = treering_sim_call_count("cuMemUnmap");
    treering_sim_fail_call(call, nth, 1, CUDA_ERROR_OUT_OF_MEMORY);
    fill(serve(request), SIZE, 1, capturing);
    assert_int_equal(treering_sim_failed_calls(NULL), 1);
    OK(treering_trim(allocator, 0));
    assert_int_equal(treering_sim_call_count("cuMemUnmap"), unmapped);
    end_capture();
    OK(treering_trim(allocator, 0));
    assert_int_equal(treering_sim_get_counts().physical_bytes, reserved_bytes());
}

TEST(a_rollback_during_a_capture_puts_off_unmapping) {
    fail_during_a_capture("cuMemCreate", 3);
}

TEST(also_when_mapping_has_failed) {
    fail_during_a_capture("cuMemMap", 3);
}

TEST(or_granting_access) {
    fail_during_a_capture("cuMemSetAccess", 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LISTED(a_freed_workspace_stays_with_its_stream_until_the_graph_is_gone),
        LISTED(pages_that_came_after_the_capture_still_move),
        LISTED(without_a_pool_the_graph_may_live_for_ever),
        LISTED(the_view_of_a_stitched_workspace_outlasts_a_trim),
        LISTED(the_address_of_a_borrowed_workspace_goes_to_no_other_stream),
        LISTED(a_full_device_takes_baked_in_pages_back_as_pytorch_does),
        LISTED(a_rollback_during_a_capture_puts_off_unmapping),
        LISTED(also_when_mapping_has_failed),
        LISTED(or_granting_access),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
