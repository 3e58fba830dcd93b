/* Threads using the driver at once; mainly for the thread sanitizer. */
#include <pthread.h>

#include "support.h"

enum { THREADS = 4, ROUNDS = 500 };

typedef struct {
    unsigned long long default_stream_id;
    uint32_t number;
    unsigned failures;
} worker;

static void *work(void *argument) {
    worker *self = argument;
    unsigned *failures = &self->failures;
    *failures += cuCtxSetCurrent(contexts[self->number % 2]) != CUDA_SUCCESS;
    *failures += cuStreamGetId(CU_STREAM_PER_THREAD, &self->default_stream_id) != CUDA_SUCCESS;
    for (uint32_t round = 0; round < ROUNDS; round++) {
        CUstream stream = NULL;
        CUdeviceptr address = 0;
        CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
        unsigned long long id = 0;
        uint32_t written = self->number * ROUNDS + round;
        uint32_t read = 0;
        *failures += cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) ||
                     cuStreamGetId(stream, &id) || cuStreamIsCapturing(stream, &status) ||
                     cuMemAlloc(&address, 4096) ||
                     cuMemsetD32Async(address, written, 1024, stream) ||
                     cuMemcpyDtoHAsync(&read, address + 2048, 4, stream) || read != written ||
                     cuMemFree(address) || cuStreamDestroy(stream);
    }
    return NULL;
}

TEST(threads_keep_their_own_context_default_stream_and_bytes) {
    pthread_t threads[THREADS];
    worker workers[THREADS];
    for (uint32_t index = 0; index < THREADS; index++) {
        workers[index] = (worker){.number = index};
        assert_int_equal(pthread_create(&threads[index], NULL, work, &workers[index]), 0);
    }
    for (uint32_t index = 0; index < THREADS; index++) {
        assert_int_equal(pthread_join(threads[index], NULL), 0);
        assert_int_equal(workers[index].failures, 0);
    }
    assert_int_not_equal(workers[0].default_stream_id, workers[2].default_stream_id);
    assert_int_equal(treering_sim_get_counts().physical_bytes, 0);
    assert_int_equal(treering_sim_get_counts().live_streams, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(threads_keep_their_own_context_default_stream_and_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
