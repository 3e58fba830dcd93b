/* Threads that each allocate, free, pause and resume at random under a tag of their own, on two
 * small devices that they fill together, so that each also makes way for the others and spills. */
#include <pthread.h>
#include <stdlib.h>

#include "tagged.h"

enum { THREAD_COUNT = 3, SLOT_COUNT = 12, STEP_COUNT = 800 };

typedef struct slot {
    char *pointer;
    size_t size_bytes;
    int device;
    bool tagged;
    unsigned char value;
} slot;

typedef struct worker {
    unsigned seed;
    treering_tag tag;
    bool paused;
    CUstream streams[2];
    slot slots[SLOT_COUNT];
    uint64_t resume_count;
} worker;

static unsigned below(worker *self, unsigned bound) {
    return (unsigned)rand_r(&self->seed) % bound;
}

static void allocate(worker *self, slot *at) {
    size_t unit_bytes = (size_t[]){40000, MIB, 2 * MIB}[below(self, 3)];
    *at = (slot){.size_bytes = unit_bytes * (1 + below(self, 8)),
                 .device = (int)below(self, 2),
                 .tagged = !self->paused && below(self, 3),
                 .value = (unsigned char)below(self, 256)};
    treering_request request = request_for(at->size_bytes, self->streams[at->device]);
    request.device = at->device;
    void *pointer = NULL;
    treering_status status = treering_alloc_tagged(
        allocator, &request, at->tagged ? self->tag : TREERING_NO_TAG, &pointer);
    assert_true(status == TREERING_OK || status == TREERING_OUT_OF_MEMORY);
    if ((at->pointer = pointer)) {
        use_device(at->device);
        fill(pointer, at->size_bytes, at->value, request.stream);
    }
}

static void verify_and_free(worker *self, slot *at) {
    if (!(at->tagged && self->paused) && below(self, 2)) {
        use_device(at->device);
        assert_filled(at->pointer, at->size_bytes, at->value);
    }
    give(at->pointer);
    at->pointer = NULL;
}

static void pause_or_resume(worker *self) {
    if (!self->paused) {
        OK(treering_pause(allocator, self->tag, 0));
        self->paused = true;
        return;
    }
    treering_status status = treering_resume(allocator, self->tag);
    assert_true(status == TREERING_OK || status == TREERING_OUT_OF_MEMORY);
    self->paused = status != TREERING_OK;
    self->resume_count += !self->paused;
}

static void *work(void *argument) {
    worker *self = argument;
    for (int device = 0; device < 2; device++) {
        use_device(device);
        self->streams[device] = new_stream();
    }
    for (int step = 0; step < STEP_COUNT; step++) {
        unsigned choice = below(self, 100);
        slot *at = &self->slots[below(self, SLOT_COUNT)];
        if (choice < (self->paused ? 15 : 3)) {
            pause_or_resume(self);
        } else if (choice > 98) {
            OK(treering_trim(allocator, (int)below(self, 2)));
        } else if (choice > 90) {
            OK(treering_check(allocator, (int)below(self, 2)));
        } else {
            (at->pointer ? verify_and_free : allocate)(self, at);
        }
    }
    return NULL;
}

static void run_workers(unsigned flags) {
    start(56 * MIB, flags);
    OK(treering_set_spill_limit(allocator, 24 * MIB));
    worker workers[THREAD_COUNT];
    pthread_t threads[THREAD_COUNT];
    for (unsigned i = 0; i < THREAD_COUNT; i++) {
        workers[i] = (worker){.seed = i + 1, .tag = tag_named((char[]){(char)('a' + i), 0})};
        OK(pthread_create(&threads[i], NULL, work, &workers[i]));
    }
    uint64_t resume_count = 0;
    for (unsigned i = 0; i < THREAD_COUNT; i++) {
        OK(pthread_join(threads[i], NULL));
        resume_count += workers[i].resume_count;
    }
    assert_true(resume_count > 0 && stats().all_time_peak_paused_bytes > 0);
}

TEST(every_byte_survives) {
    run_workers(0);
}

TEST(also_in_partly_used_pages_of_views) {
    run_workers(TREERING_SHARED_PAGES);
}

TEST(also_without_views_and_guards) {
    run_workers(TREERING_NO_STITCHING);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_HOST(every_byte_survives),
        WITH_HOST(also_in_partly_used_pages_of_views),
        WITH_HOST(also_without_views_and_guards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
