#include "support.h"

static treering_pool *new_pool(const treering_backing *backing) {
    treering_pool *pool = NULL;
    OK(treering_pool_create(allocator, 0, backing, NULL, &pool));
    return pool;
}

static treering_request in_pool(treering_pool *pool, size_t size_bytes) {
    return (treering_request){.size_bytes = size_bytes, .pool = pool};
}

TEST(a_graph_replays_safely_after_other_requests_and_a_trim) {
    start(1024 * MIB, 0);
    treering_request request = in_pool(new_pool(NULL), 8 * MIB);
    request.stream = new_stream();
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(treering_capture_begin(allocator, 0));
    OK(cuStreamBeginCapture(request.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    char *scratch = serve(request);
    fill(scratch, 8 * MIB, 1, request.stream);
    OK(treering_record_stream(allocator, scratch, 0, NULL, true));
    give(scratch);
    OK(treering_trim(allocator, 0));
    OK(cuStreamEndCapture(request.stream, &graph));
    OK(treering_capture_end(allocator, 0));

    OK(treering_trim(allocator, 0));
    char *bystander = take(8 * MIB);
    fill(bystander, 8 * MIB, 2, NULL);
    OK(cuCtxSynchronize());
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, request.stream));
    assert_filled(scratch, 8 * MIB, 1);
    assert_filled(bystander, 8 * MIB, 2);
}

TEST(a_released_pool_waits_for_work_on_a_stream_that_the_heap_never_saw) {
    start(1024 * MIB, 0);
    treering_pool *pool = new_pool(NULL);
    char *scratch = serve(in_pool(pool, 8 * MIB));
    give(scratch);
    fill(scratch, 8 * MIB, 1, new_stream()); /* As a graph's replay would. */
    treering_pool_release(pool);
    OK(treering_trim_pools(allocator, 0));
    assert_int_equal(reserved_bytes(), 0);
    assert_int_equal(treering_sim_get_counts().violations, 0);
}

TEST(a_released_pool_keeps_its_live_blocks_and_returns_the_rest) {
    start(1024 * MIB, 0);
    treering_pool *pool = new_pool(NULL);
    char *kept = serve(in_pool(pool, 4 * MIB));
    give(serve(in_pool(pool, 8 * MIB)));
    give(take(2 * MIB));
    assert_int_equal(stats().pool_free_bytes, 8 * MIB);
    treering_pool_release(pool);
    OK(treering_trim_pools(allocator, 0));
    assert_int_equal(reserved_bytes(), 6 * MIB);
    give(kept);
    OK(treering_trim_pools(allocator, 0));
    assert_int_equal(reserved_bytes(), 2 * MIB);
}

TEST(the_heap_and_a_released_pool_give_way_to_each_other) {
    start(16 * MIB, 0);
    give(take(16 * MIB));
    treering_pool *pool = new_pool(NULL);
    give(serve(in_pool(pool, 16 * MIB)));
    void *pointer = NULL;
    assert_int_equal(treering_alloc(allocator, 0, 16 * MIB, NULL, &pointer),
                     TREERING_OUT_OF_MEMORY);
    treering_pool_release(pool);
    take(16 * MIB);
}

TEST(a_pool_lends_to_a_failing_request_only_if_asked_to) {
    start(16 * MIB, 0);
    treering_pool *pool = new_pool(NULL);
    char *block = serve(in_pool(pool, 16 * MIB));
    give(block);
    OK(treering_pool_set_use_on_oom(pool, true));
    assert_ptr_equal(take(4 * MIB), block);
}

TEST(claiming_restores_blocks_at_their_addresses) {
    start(1024 * MIB, 0);
    treering_pool *pool = new_pool(NULL);
    char *first = serve(in_pool(pool, 5 * MIB));
    char *second = serve(in_pool(pool, 5 * MIB));
    give(first);
    give(second);
    treering_request request = in_pool(pool, 5 * MIB);
    OK(treering_pool_claim(allocator, &request, second));
    FAILS(treering_pool_claim(allocator, &request, first + MIB), TREERING_INVALID_POINTER,
          "not free");
    assert_ptr_equal(serve(request), first);
}

TEST(a_pool_serves_its_own_device_only) {
    start(1024 * MIB, 0);
    treering_request request = in_pool(new_pool(NULL), 1);
    request.device = 1;
    void *pointer = NULL;
    FAILS(treering_alloc_request(allocator, &request, &pointer), TREERING_INVALID_ARGUMENT,
          "another device");
}

typedef struct calls {
    int allocated, released, finished;
} calls;

static void *backing_allocate(void *context, size_t size_bytes, int device, CUstream stream) {
    (void)device, (void)stream;
    ((calls *)context)->allocated++;
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, size_bytes));
    return (void *)(uintptr_t)address;
}

static void backing_release(void *context, void *pointer, size_t size_bytes, int device,
                            CUstream stream) {
    (void)size_bytes, (void)device, (void)stream;
    ((calls *)context)->released++;
    OK(cuMemFree((uintptr_t)pointer));
}

static void backing_finish(void *context) {
    ((calls *)context)->finished++;
}

TEST(a_backing_supplies_shared_segments_and_gets_them_back) {
    start(1024 * MIB, 0);
    calls seen = {0};
    treering_pool *pool =
        new_pool(&(treering_backing){backing_allocate, backing_release, backing_finish, &seen});
    char *first = serve(in_pool(pool, 3 * MIB));
    char *second = serve(in_pool(pool, 3 * MIB));
    give(first);
    give(second);
    treering_pool_release(pool);
    OK(treering_trim(allocator, 0));
    assert_memory_equal(&seen, (&(calls){1, 1, 1}), sizeof seen);
}

TEST(a_trimmable_pool_returns_free_segments_and_goes_on) {
    start(1024 * MIB, 0);
    calls seen = {0};
    treering_pool *pool =
        new_pool(&(treering_backing){backing_allocate, backing_release, backing_finish, &seen});
    OK(treering_pool_set_trimmable(pool));
    char *kept = serve(in_pool(pool, 3 * MIB));
    give(serve(in_pool(pool, 30 * MIB)));
    assert_int_equal(stats().pool_free_bytes, 0);
    OK(treering_trim(allocator, 0));
    assert_ptr_equal(serve(in_pool(pool, 3 * MIB)), kept + 3 * MIB);
    assert_memory_equal(&seen, (&(calls){2, 1, 0}), sizeof seen);
    FAILS(treering_pool_set_trimmable(new_pool(NULL)), TREERING_UNSUPPORTED, "backing");
    finish(NULL); /* while `seen` lives */
    start(1024 * MIB, 0);
}

TEST(without_splitting_each_block_has_a_segment) {
    start(1024 * MIB, 0);
    treering_pool *pool = new_pool(NULL);
    OK(treering_pool_set_no_split(pool));
    serve(in_pool(pool, 100));
    serve(in_pool(pool, 100));
    assert_int_equal(treering_sim_get_counts().live_allocations, 2);

    treering_pool *used = new_pool(NULL);
    serve(in_pool(used, 100));
    FAILS(treering_pool_set_no_split(used), TREERING_UNSUPPORTED, "has been used");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LISTED(a_graph_replays_safely_after_other_requests_and_a_trim),
        LISTED(a_released_pool_waits_for_work_on_a_stream_that_the_heap_never_saw),
        LISTED(a_released_pool_keeps_its_live_blocks_and_returns_the_rest),
        LISTED(the_heap_and_a_released_pool_give_way_to_each_other),
        LISTED(a_pool_lends_to_a_failing_request_only_if_asked_to),
        LISTED(claiming_restores_blocks_at_their_addresses),
        LISTED(a_pool_serves_its_own_device_only),
        LISTED(a_backing_supplies_shared_segments_and_gets_them_back),
        LISTED(a_trimmable_pool_returns_free_segments_and_goes_on),
        LISTED(without_splitting_each_block_has_a_segment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
