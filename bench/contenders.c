#include "contenders.h"

#include <cuda.h>
#include <jemalloc/jemalloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <treering/treering.h>

#define ADDRESS_SPACE_BYTES (UINT64_C(1) << 42)

void bench_fail(const char *cause) {
    (void)fprintf(stderr, "%s\n", cause);
    exit(EXIT_FAILURE);
}

static treering_allocator *allocator;
static CUstream streams[BENCH_MAX_STREAMS];

static void *treering_allocate(size_t size_bytes, uint32_t stream) {
    treering_request request = {
        .size_bytes = size_bytes, .stream = streams[stream], .stream_is_permanent = true};
    void *pointer = NULL;
    if (treering_alloc_request(allocator, &request, &pointer) != TREERING_OK) {
        bench_fail(treering_last_error());
    }
    return pointer;
}

static void treering_release(void *pointer, uint32_t stream) {
    (void)stream;
    if (treering_free(allocator, pointer) != TREERING_OK) {
        bench_fail(treering_last_error());
    }
}

static bench_contender set_up_treering(void) {
    CUcontext context = NULL;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) {
        bench_fail("cannot open device 0");
    }
    for (int stream = 1; stream < BENCH_MAX_STREAMS; stream++) {
        if (cuStreamCreate(&streams[stream], CU_STREAM_NON_BLOCKING)) {
            bench_fail("cannot create a stream");
        }
    }
    if (treering_create(0, &allocator) != TREERING_OK) {
        bench_fail(treering_last_error());
    }
    return (bench_contender){treering_allocate, treering_release};
}

static uintptr_t next_extent, end_of_extents;
static int flags_by_stream[BENCH_MAX_STREAMS];

static void *take_extent(extent_hooks_t *hooks, void *wanted, size_t size_bytes, size_t alignment,
                         bool *zeroed, bool *committed, unsigned arena) {
    (void)hooks, (void)arena;
    uintptr_t start = (next_extent + alignment - 1) & ~(alignment - 1);
    if (wanted || start + size_bytes > end_of_extents) {
        return NULL;
    }
    next_extent = start + size_bytes;
    *zeroed = *committed = true;
    return (void *)start;
}

/* jemalloc's hooks return false for success. */
static bool split_extent(extent_hooks_t *hooks, void *address, size_t size_bytes, size_t head_bytes,
                         size_t tail_bytes, bool committed, unsigned arena) {
    (void)hooks, (void)address, (void)size_bytes, (void)head_bytes, (void)tail_bytes;
    (void)committed, (void)arena;
    return false;
}

static bool merge_extents(extent_hooks_t *hooks, void *head, size_t head_bytes, void *tail,
                          size_t tail_bytes, bool committed, unsigned arena) {
    (void)hooks, (void)head, (void)head_bytes, (void)tail, (void)tail_bytes;
    (void)committed, (void)arena;
    return false;
}

static void *jemalloc_allocate(size_t size_bytes, uint32_t stream) {
    void *pointer = mallocx(size_bytes, flags_by_stream[stream]);
    if (!pointer) {
        bench_fail("jemalloc is out of address space");
    }
    return pointer;
}

static void jemalloc_release(void *pointer, uint32_t stream) {
    dallocx(pointer, flags_by_stream[stream]);
}

static unsigned create(const char *control, void *argument, size_t argument_bytes) {
    unsigned index = 0;
    size_t index_bytes = sizeof index;
    if (mallctl(control, &index, &index_bytes, argument, argument_bytes)) {
        bench_fail("this jemalloc cannot keep an arena's metadata apart: 5.3 can");
    }
    return index;
}

static bench_contender set_up_jemalloc(bool thread_cache) {
    static extent_hooks_t hooks = {
        .alloc = take_extent, .split = split_extent, .merge = merge_extents};
    void *space = mmap(NULL, ADDRESS_SPACE_BYTES, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ssize_t never = -1;
    if (space == MAP_FAILED || mallctl("arenas.dirty_decay_ms", NULL, NULL, &never, sizeof never)) {
        bench_fail("cannot set jemalloc up");
    }
    next_extent = (uintptr_t)space;
    end_of_extents = next_extent + ADDRESS_SPACE_BYTES;
    for (int stream = 0; stream < BENCH_MAX_STREAMS; stream++) {
        struct {
            extent_hooks_t *hooks;
            bool metadata_use_hooks;
        } config = {&hooks, false};
        unsigned arena = create("experimental.arenas_create_ext", &config, sizeof config);
        int cache =
            thread_cache ? MALLOCX_TCACHE(create("tcache.create", NULL, 0)) : MALLOCX_TCACHE_NONE;
        flags_by_stream[stream] = MALLOCX_ARENA(arena) | MALLOCX_ALIGN(TREERING_ALIGNMENT) | cache;
    }
    return (bench_contender){jemalloc_allocate, jemalloc_release};
}

static void *do_nothing(void *argument) {
    return argument;
}

bench_contender bench_contender_named(const char *name) {
    /* Locks are cheaper in a process that has never had a second thread, and no job is one. */
    pthread_t thread;
    if (pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL)) {
        bench_fail("cannot start a thread");
    }
    if (strcmp(name, "treering") == 0) {
        return set_up_treering();
    }
    bool thread_cache = strcmp(name, "jemalloc_tcache") == 0;
    if (!thread_cache && strcmp(name, "jemalloc") != 0) {
        bench_fail("the allocator is treering, jemalloc or jemalloc_tcache");
    }
    return set_up_jemalloc(thread_cache);
}
