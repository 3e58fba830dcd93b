/* Stream capture's rules, each broken once, and what a replay does. */
#include <pthread.h>

#include "support.h"

#define UNSUPPORTED CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

static CUstream capturing(CUstreamCaptureMode mode) {
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, mode));
    return stream;
}

static CUgraphExec finish(CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

static void assert_invalidated(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    OK(cuStreamIsCapturing(stream, &status));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    CUgraph graph = NULL;
    assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_null(graph);
    OK(cuStreamSynchronize(stream));
}

TEST(captured_work_runs_at_each_replay_and_not_before) {
    CUdeviceptr input = new_page();
    CUdeviceptr output = new_page();
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuMemcpyDtoDAsync(output, input, 4, stream));
    OK(cuMemsetD32Async(output + 4, 8, 1, stream));
    CUgraphExec graph = finish(stream);
    assert_int_equal(word_at(output + 4, stream), 0);
    for (uint32_t value = 1; value <= 2; value++) {
        OK(cuMemsetD32Async(input, value, 1, stream));
        OK(cuGraphLaunch(graph, stream));
        assert_int_equal(word_at(output, stream), value);
        assert_int_equal(word_at(output + 4, stream), 8);
    }
}

TEST(a_replay_faults_on_an_address_that_was_unmapped) {
    CUdeviceptr address = new_page();
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuMemsetD8Async(address, 1, 1, stream));
    CUgraphExec graph = finish(stream);
    OK(cuMemUnmap(address, PAGE));
    OK(cuGraphLaunch(graph, stream));
    BREAKS_RULE(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(cuMemAlloc(&address, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(nothing_may_wait_for_captured_work_even_in_relaxed_mode) {
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuStreamQuery(stream), UNSUPPORTED);
    assert_invalidated(stream);

    stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuStreamSynchronize(stream), UNSUPPORTED);
    assert_invalidated(stream);

    stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuCtxSynchronize(), UNSUPPORTED);
    assert_invalidated(stream);

    stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    CUevent event = recorded_on(stream);
    BREAKS_RULE(cuEventQuery(event), CUDA_ERROR_CAPTURED_EVENT);
    assert_invalidated(stream);
    BREAKS_RULE(cuEventQuery(event), INVALID);

    stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuCtxRecordEvent(contexts[0], event), UNSUPPORTED);
    assert_invalidated(stream);
}

TEST(unsafe_calls_need_relaxed_mode_but_vmm_calls_do_not) {
    CUevent earlier = recorded_on(new_stream());
    CUdeviceptr address = 0;
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    new_page();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemAlloc(&address, 1));
    OK(cuEventSynchronize(earlier));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_RELAXED);
    launch(stream);
    BREAKS_RULE(cuEventQuery(earlier), UNSUPPORTED);
    BREAKS_RULE(cuMemAlloc(&address, 1), UNSUPPORTED);
    assert_invalidated(stream);
}

TEST(nothing_may_be_unmapped_even_in_relaxed_mode) {
    CUdeviceptr address = new_page();
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuMemUnmap(address, PAGE), UNSUPPORTED);
    assert_invalidated(stream);
}

typedef struct {
    CUstream to_end; /* Or NULL, to allocate. */
    CUresult result;
} errand;

static void *run_errand(void *argument) {
    errand *task = argument;
    CUdeviceptr address = 0;
    CUgraph graph = NULL;
    cuCtxSetCurrent(contexts[0]);
    task->result =
        task->to_end ? cuStreamEndCapture(task->to_end, &graph) : cuMemAlloc(&address, 1);
    return NULL;
}

static CUresult on_another_thread(CUstream to_end) {
    errand task = {.to_end = to_end};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_errand, &task), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    return task.result;
}

TEST(only_a_global_capture_restricts_other_threads) {
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    OK(on_another_thread(NULL));
    BREAKS_RULE(on_another_thread(stream), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    stream = capturing(CU_STREAM_CAPTURE_MODE_GLOBAL);
    BREAKS_RULE(on_another_thread(NULL), UNSUPPORTED);
    assert_invalidated(stream);
}

TEST(a_forked_stream_is_captured_and_must_be_joined) {
    CUdeviceptr address = new_page();
    CUstream side = new_stream();
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuStreamWaitEvent(side, recorded_on(stream), 0));
    OK(cuMemsetD32Async(address, 6, 1, side));
    OK(cuStreamWaitEvent(stream, recorded_on(side), 0));
    OK(cuGraphLaunch(finish(stream), stream));
    assert_int_equal(word_at(address, stream), 6);

    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuStreamWaitEvent(side, recorded_on(stream), 0));
    launch(side);
    CUgraph graph = NULL;
    BREAKS_RULE(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST(a_capture_cannot_depend_on_work_outside_it) {
    CUevent outside = recorded_on(new_stream());
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuStreamWaitEvent(stream, outside, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    assert_invalidated(stream);

    stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstream other = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    BREAKS_RULE(cuStreamWaitEvent(stream, recorded_on(other), 0), CUDA_ERROR_STREAM_CAPTURE_MERGE);
    assert_invalidated(stream);
    assert_invalidated(other);
}

TEST(the_legacy_stream_cannot_capture_or_be_used_beside_a_blocking_capture) {
    BREAKS_RULE(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_RELAXED), UNSUPPORTED);
    CUstream stream = capturing(CU_STREAM_CAPTURE_MODE_RELAXED);
    launch(NULL);
    finish(stream);
    OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
    BREAKS_RULE(cuMemsetD8Async(new_page(), 0, 1, NULL), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    assert_invalidated(CU_STREAM_PER_THREAD);
}

static void count_call(void *calls) {
    ++*(int *)calls;
}

TEST(a_user_object_lasts_as_long_as_its_graph_and_executable) {
    int destroyed = 0;
    CUuserObject object = NULL;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    OK(cuUserObjectCreate(&object, &destroyed, count_call, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuStreamEndCapture(capturing(CU_STREAM_CAPTURE_MODE_GLOBAL), &graph));
    OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    BREAKS_RULE(cuUserObjectRelease(object, 1), CUDA_ERROR_INVALID_VALUE);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    assert_int_equal(destroyed, 0);
    OK(cuGraphExecDestroy(executable));
    assert_int_equal(destroyed, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(captured_work_runs_at_each_replay_and_not_before),
        CASE(a_replay_faults_on_an_address_that_was_unmapped),
        CASE(nothing_may_wait_for_captured_work_even_in_relaxed_mode),
        CASE(unsafe_calls_need_relaxed_mode_but_vmm_calls_do_not),
        CASE(nothing_may_be_unmapped_even_in_relaxed_mode),
        CASE(only_a_global_capture_restricts_other_threads),
        CASE(a_forked_stream_is_captured_and_must_be_joined),
        CASE(a_capture_cannot_depend_on_work_outside_it),
        CASE(the_legacy_stream_cannot_capture_or_be_used_beside_a_blocking_capture),
        CASE(a_user_object_lasts_as_long_as_its_graph_and_executable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
