/* What the tests of pausing and spilling share. */
#ifndef TEST_CORE_TAGGED_H
#define TEST_CORE_TAGGED_H

#include <treering/pause.h>
#include <treering/share.h>
#include <treering/simulator_host.h>
#include <treering/spill.h>
#include <unistd.h>

#include "support.h"

static inline treering_tag tag_named(const char *name) {
    treering_tag tag = TREERING_NO_TAG;
    OK(treering_tag_create(allocator, name, &tag));
    return tag;
}

static inline char *serve_tagged(treering_request request, treering_tag tag) {
    void *pointer = NULL;
    OK(treering_alloc_tagged(allocator, &request, tag, &pointer));
    return pointer;
}

static inline char *take_tagged(size_t size_bytes, treering_tag tag) {
    return serve_tagged(request_for(size_bytes, NULL), tag);
}

static inline char *take_filled(size_t size_bytes, treering_tag tag, unsigned char value) {
    char *block = take_tagged(size_bytes, tag);
    fill(block, size_bytes, value, NULL);
    return block;
}

static inline treering_status try_taking(treering_request request, treering_tag tag) {
    void *pointer = NULL;
    return treering_alloc_tagged(allocator, &request, tag, &pointer);
}

static inline treering_tag_stats tag_stats(treering_tag tag) {
    treering_tag_stats result;
    OK(treering_get_tag_stats(allocator, 0, tag, &result));
    return result;
}

static inline treering_span span_of(const void *pointer) {
    int device = 0;
    treering_span span;
    OK(treering_find(allocator, pointer, &device, &span));
    return span;
}

static inline bool is_mapped(const char *address) {
    return treering_sim_locate((uintptr_t)address, &(treering_sim_location){0});
}

static inline uint64_t held_bytes(void) {
    return treering_sim_get_counts().physical_bytes;
}

static inline treering_status try_exporting(const void *block) {
    treering_shared_page pages[16];
    size_t count = 0;
    size_t offset_bytes = 0;
    treering_status status = treering_export(allocator, block, pages, 16, &count, &offset_bytes);
    while (!status && count) {
        close(pages[--count].descriptor);
    }
    return status;
}

/* A block of `count` times 4 MiB that fills its view, between blocks that hold the byte 7. The
 * device must have no room to grow. */
static inline char *take_stitched(char **kept, size_t count, treering_tag tag) {
    char *freed[16];
    for (size_t i = 0; i < count; i++) {
        freed[i] = take_tagged(4 * MIB, tag);
        kept[i] = take_filled(4 * MIB, tag, 7);
    }
    for (size_t i = 0; i < count; i++) {
        give(freed[i]);
    }
    char *block = take_filled(count * 4 * MIB, tag, 9);
    assert_true(span_of(block).stitched);
    return block;
}

/* As a script does that forgets to record a stream. */
static inline void free_under_unrecorded_work(char *block, size_t size_bytes) {
    CUstream stream = new_stream();
    treering_sim_hold_stream(stream, true);
    fill(block, size_bytes, 1, stream);
    give(block);
}

static inline int finish_with_host(void **state) {
    finish(state);
    assert_int_equal(treering_sim_pinned_bytes(), 0);
    return 0;
}

#define WITH_HOST(name) cmocka_unit_test_teardown(name, finish_with_host)

#endif
