#include "fences.h"
#include "streams.h"
#include "support.h"

static tr_streams streams;
static _Atomic unsigned capture_counts[TREERING_MAX_DEVICES];

static int open_streams(void **state) {
    (void)state;
    start(64 * MIB, 0);
    streams = (tr_streams){0};
    OK(tr_streams_open(&streams, 0, capture_counts));
    return 0;
}

static int close_streams(void **state) {
    tr_streams_close(&streams);
    return finish(state);
}

static tr_stream *add_stream(bool permanent) {
    tr_stream *stream = NULL;
    OK(tr_streams_get(&streams, 0, new_stream(), permanent, &stream));
    return stream;
}

static tr_stream *stall(tr_stream *stream) {
    treering_sim_hold_stream(stream->handle, true);
    treering_sim_queue_work(stream->handle);
    return stream;
}

TEST(an_idle_stream_finishes_an_epoch_without_a_fence_and_closes_it) {
    tr_stream *stream = add_stream(true);
    uint64_t epoch = streams.epoch;
    assert_true(tr_stream_has_finished(&streams, stream, epoch));
    assert_true(streams.epoch > epoch && treering_sim_call_count("cuEventRecord") == 0);
}

TEST(a_busy_stream_is_fenced_once_however_often_it_is_asked) {
    tr_stream *stream = stall(add_stream(true));
    uint64_t epoch = streams.epoch;
    for (int i = 0; i < 3; i++) {
        assert_false(tr_stream_has_finished(&streams, stream, epoch));
    }
    assert_int_equal(stream->fence_count, 1);
    assert_true(tr_stream_wait(&streams, stream, epoch));
    assert_true(stream->fence_count == 0 && streams.wait_count == 1);
}

TEST(a_fence_says_nothing_about_later_work) {
    tr_stream *stream = stall(add_stream(true));
    uint64_t epoch = streams.epoch;
    tr_stream_fence(&streams, stream);
    treering_sim_queue_work(stream->handle);
    assert_true(tr_stream_wait(&streams, stream, epoch));
    assert_false(tr_stream_has_finished(&streams, stream, streams.epoch));
}

TEST(a_stream_that_is_far_behind_collects_only_a_few_fences) {
    tr_stream *stream = stall(add_stream(true));
    for (int i = 0; i < 100; i++) {
        assert_false(tr_stream_has_finished(&streams, stream, streams.epoch));
    }
    assert_in_range(treering_sim_get_counts().live_events, 1, 16);
    assert_true(tr_stream_wait(&streams, stream, streams.epoch));
}

TEST(the_quiet_epoch_is_that_of_the_slowest_stream_that_counts) {
    add_stream(true);
    tr_stream *slow = stall(add_stream(true));
    uint64_t epoch = streams.epoch;
    assert_true(tr_streams_poll(&streams, NULL, epoch) < epoch);
    assert_true(tr_streams_quiet_epoch(&streams, slow) >= epoch);
    OK(tr_streams_synchronize(&streams));
    assert_true(tr_streams_quiet_epoch(&streams, NULL) >= epoch);
}

TEST(a_destroyed_stream_is_followed_through_its_context) {
    tr_stream *stream = stall(add_stream(false));
    OK(cuStreamDestroy(stream->handle));
    assert_true(tr_stream_wait(&streams, stream, streams.epoch));
    assert_int_equal(treering_sim_get_counts().pending_operations, 0);
    assert_int_equal(streams.synchronization_count, 0);
}

TEST(nothing_is_asked_or_waited_for_during_a_capture) {
    tr_stream *stream = add_stream(true);
    capture_counts[0] = 1;
    assert_false(tr_stream_wait(&streams, stream, streams.epoch));
    capture_counts[0] = 0;
    assert_int_equal(treering_sim_call_count("cuStreamQuery") + stream->fence_count, 0);
}

TEST(without_an_event_a_wait_is_for_the_whole_device) {
    tr_stream *stream = stall(add_stream(true));
    treering_sim_fail_call("cuEventCreate", 1, 100, CUDA_ERROR_OUT_OF_MEMORY);
    assert_true(tr_stream_wait(&streams, stream, streams.epoch));
    assert_int_equal(streams.synchronization_count, 1);
}

#define WITH_STREAMS(name) cmocka_unit_test_setup_teardown(name, open_streams, close_streams)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_STREAMS(an_idle_stream_finishes_an_epoch_without_a_fence_and_closes_it),
        WITH_STREAMS(a_busy_stream_is_fenced_once_however_often_it_is_asked),
        WITH_STREAMS(a_fence_says_nothing_about_later_work),
        WITH_STREAMS(a_stream_that_is_far_behind_collects_only_a_few_fences),
        WITH_STREAMS(the_quiet_epoch_is_that_of_the_slowest_stream_that_counts),
        WITH_STREAMS(a_destroyed_stream_is_followed_through_its_context),
        WITH_STREAMS(nothing_is_asked_or_waited_for_during_a_capture),
        WITH_STREAMS(without_an_event_a_wait_is_for_the_whole_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
