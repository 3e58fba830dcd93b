/* Results that a caller computes for kernels, and the view of memory that it computes them from. */
#include "support.h"
#include "treering/simulator_values.h"

static CUdeviceptr followed_page(void) {
    treering_sim_follow_values();
    return new_page();
}

static void compute(CUstream stream, CUdeviceptr address, uint32_t word, bool known) {
    launch(stream);
    treering_sim_write_values(address, &word, sizeof word, known);
}

static uint32_t known_word_at(CUdeviceptr address) {
    uint32_t word = 0;
    assert_true(treering_sim_read_values(address, &word, sizeof word, true));
    return word;
}

static bool is_known(CUdeviceptr address, size_t size_bytes) {
    return treering_sim_describe_values(address, size_bytes).known;
}

TEST(queued_writes_are_seen_without_finishing_them) {
    CUdeviceptr page = followed_page();
    CUstream stream = new_stream();
    treering_sim_hold_stream(stream, true);
    OK(cuMemsetD32Async(page, 7, 1, stream));
    compute(stream, page + 4, 8, true);
    OK(cuMemcpyDtoDAsync(page + 64, page, 12, stream));
    assert_int_equal(known_word_at(page + 64), 7);
    assert_int_equal(known_word_at(page + 68), 8);
    assert_false(is_known(page + 64, 9));
    assert_int_equal(treering_sim_get_counts().pending_operations, 3);
}

TEST(a_copy_that_does_not_wait_for_a_kernel_misses_its_results) {
    CUdeviceptr page = followed_page();
    CUstream stream = new_stream();
    treering_sim_hold_stream(stream, true);
    compute(stream, page, 5, true);
    treering_sim_fill_values(page + 4, 6, 4, true);
    CUevent done = recorded_on(stream);
    CUstream other = new_stream();
    assert_int_equal(word_at(page, other), 0);
    OK(cuStreamWaitEvent(other, done, 0));
    assert_int_equal(word_at(page, other), 5);
    assert_int_equal(word_at(page + 4, other), 6);
}

TEST(memory_that_awaits_a_result_cannot_be_unmapped) {
    CUdeviceptr page = followed_page();
    CUstream stream = new_stream();
    treering_sim_hold_stream(stream, true);
    compute(stream, page, 5, true);
    assert_int_not_equal(cuMemUnmap(page, PAGE), CUDA_SUCCESS);
    expected_violations++;
}

TEST(stand_ins_keep_their_bytes_and_stay_unknown_when_copied) {
    CUdeviceptr page = followed_page();
    compute(NULL, page, 5, false);
    OK(cuMemsetD32Async(page + 4, 6, 1, NULL));
    treering_sim_forget_values(page + 4, 4);
    OK(cuMemcpyDtoDAsync(page + 64, page, 8, NULL));
    uint32_t words[2] = {0};
    assert_false(treering_sim_read_values(page + 64, words, sizeof words, true));
    assert_true(words[0] == 5 && words[1] == 6 && !is_known(page + 68, 4));
}

TEST(an_upload_of_bytes_that_are_still_coming_down_is_waited_for) {
    CUdeviceptr page = followed_page();
    CUstream stream = new_stream();
    treering_sim_hold_stream(stream, true);
    uint32_t *pinned = NULL;
    OK(cuMemHostAlloc((void **)&pinned, sizeof *pinned, 0));
    *pinned = 1;
    OK(cuMemsetD32Async(page, 2, 1, stream));
    OK(cuMemcpyDtoHAsync(pinned, page, 4, stream));
    OK(cuMemcpyHtoDAsync(page + 64, pinned, 4, stream));
    uint32_t word = 0;
    assert_false(treering_sim_read_values(page + 64, &word, sizeof word, false));
    assert_int_equal(known_word_at(page + 64), 2);
}

TEST(a_tensor_that_triton_is_given_is_no_longer_known) {
    CUdeviceptr page = followed_page();
    OK(cuMemsetD32Async(page, 0, 4, NULL));
    OK(cuMemsetD32Async(page + 16, 0, 4, NULL));
    CUdeviceptr same = 0;
    OK(cuPointerGetAttribute(&same, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, page));
    assert_true(!is_known(page + 12, 4) && is_known(page + 16, 16));
}

TEST(an_answer_reaches_one_read) {
    CUdeviceptr page = followed_page();
    treering_sim_answer_next_read(9);
    assert_int_equal(word_at(page, NULL), 9);
    assert_int_equal(word_at(page + 4, NULL), 0);
}

static struct {
    treering_sim_replay replay;
    CUdeviceptr address;
    bool released;
} counter;

static void add_one(treering_sim_replay *self) {
    (void)self;
    uint32_t next = known_word_at(counter.address) + 1;
    treering_sim_write_values(counter.address, &next, sizeof next, true);
}

static void release(treering_sim_replay *self) {
    (void)self;
    counter.released = true;
}

TEST(a_graph_computes_at_each_launch_until_it_is_destroyed) {
    counter.address = followed_page();
    counter.replay = (treering_sim_replay){.compute = add_one, .release = release};
    CUstream stream = new_stream();
    OK(cuMemsetD32Async(counter.address, 10, 1, stream));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(stream);
    assert_true(treering_sim_kernel_was_captured());
    treering_sim_compute_at_replay(&counter.replay);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphLaunch(executable, stream));
    assert_int_equal(word_at(counter.address, stream), 12);
    assert_false(counter.released);
    OK(cuGraphExecDestroy(executable));
    assert_true(counter.released);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(queued_writes_are_seen_without_finishing_them),
        CASE(a_copy_that_does_not_wait_for_a_kernel_misses_its_results),
        CASE(memory_that_awaits_a_result_cannot_be_unmapped),
        CASE(stand_ins_keep_their_bytes_and_stay_unknown_when_copied),
        CASE(an_upload_of_bytes_that_are_still_coming_down_is_waited_for),
        CASE(a_tensor_that_triton_is_given_is_no_longer_known),
        CASE(an_answer_reaches_one_read),
        CASE(a_graph_computes_at_each_launch_until_it_is_destroyed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
