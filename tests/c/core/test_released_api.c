/* What programs built against a release have baked in. Add to this file, and never change a line.
 */
#include <treering/pause.h>
#include <treering/share.h>
#include <treering/spill.h>

#include "support.h"

#define VALUE(name, value) _Static_assert((name) == (value), #name " has changed")
#define FIELD(type, name, offset, size_bytes)                                                  \
    _Static_assert(offsetof(type, name) == (offset) && sizeof((type){0}.name) == (size_bytes), \
                   #type "." #name " has changed")

VALUE(TREERING_MAX_DEVICES, 64);
VALUE(TREERING_MAX_SITES, 65536);
VALUE(TREERING_ALIGNMENT, 512);
VALUE(TREERING_SMALL_BYTES, 1048576);

VALUE(TREERING_OK, 0);
VALUE(TREERING_OUT_OF_MEMORY, 1);
VALUE(TREERING_OUT_OF_HOST_MEMORY, 2);
VALUE(TREERING_INVALID_ARGUMENT, 3);
VALUE(TREERING_INVALID_POINTER, 4);
VALUE(TREERING_NO_DRIVER, 5);
VALUE(TREERING_NO_DEVICE, 6);
VALUE(TREERING_UNSUPPORTED, 7);
VALUE(TREERING_DRIVER_ERROR, 8);
VALUE(TREERING_FORKED, 9);
VALUE(TREERING_CORRUPT, 10);
VALUE(TREERING_PAUSED, 11);
VALUE(TREERING_BUSY, 12);

VALUE(TREERING_NO_TAG, 0);
VALUE(TREERING_EVERY_TAG, 0xffffffff);
VALUE(TREERING_PAUSE_DISCARD, 1);

VALUE(TREERING_NO_STITCHING, 1);
VALUE(TREERING_NO_SHARED_PAGES, 2);
VALUE(TREERING_SHARED_PAGES, 4);

VALUE(TREERING_ALL, 0);
VALUE(TREERING_SMALL, 1);
VALUE(TREERING_LARGE, 2);
VALUE(TREERING_KIND_COUNT, 3);

VALUE(TREERING_SPAN_FREE, 0);
VALUE(TREERING_SPAN_LIVE, 1);
VALUE(TREERING_SPAN_PENDING, 2);
VALUE(TREERING_SPAN_PAUSED, 3);
VALUE(TREERING_SPAN_SPILLED, 4);

/* NOLINTBEGIN(bugprone-sizeof-expression): the size of a pointer is what is meant. */
VALUE(sizeof(treering_request), 40);
FIELD(treering_request, size_bytes, 0, 8);
FIELD(treering_request, stream, 8, 8);
FIELD(treering_request, pool, 16, 8);
FIELD(treering_request, device, 24, 4);
FIELD(treering_request, site, 28, 4);
FIELD(treering_request, stream_is_permanent, 32, 1);

VALUE(sizeof(treering_gauge), 32);
FIELD(treering_gauge, current, 0, 8);
FIELD(treering_gauge, peak, 8, 8);
FIELD(treering_gauge, added, 16, 8);
FIELD(treering_gauge, removed, 24, 8);

VALUE(sizeof(treering_stats), 1352);
FIELD(treering_stats, blocks, 0, 96);
FIELD(treering_stats, requested_bytes, 96, 96);
FIELD(treering_stats, allocated_bytes, 192, 96);
FIELD(treering_stats, active_blocks, 288, 96);
FIELD(treering_stats, active_bytes, 384, 96);
FIELD(treering_stats, reserved_bytes, 480, 96);
FIELD(treering_stats, pages, 576, 96);
FIELD(treering_stats, stranded_ranges, 672, 96);
FIELD(treering_stats, stranded_bytes, 768, 96);
FIELD(treering_stats, pool_reserved_bytes, 864, 8);
FIELD(treering_stats, pool_free_bytes, 872, 8);
FIELD(treering_stats, largest_free_bytes, 880, 8);
FIELD(treering_stats, limit_bytes, 888, 8);
FIELD(treering_stats, address_space_bytes, 896, 8);
FIELD(treering_stats, host_bytes, 904, 8);
FIELD(treering_stats, view_count, 912, 8);
FIELD(treering_stats, stitched_allocations, 920, 8);
FIELD(treering_stats, retries, 928, 8);
FIELD(treering_stats, out_of_memory_count, 936, 8);
FIELD(treering_stats, waits, 944, 8);
FIELD(treering_stats, device_synchronizations, 952, 8);
FIELD(treering_stats, all_time_peak_reserved_bytes, 960, 8);
FIELD(treering_stats, paused_bytes, 968, 32);
FIELD(treering_stats, spilled_bytes, 1000, 32);
FIELD(treering_stats, saved_bytes, 1032, 8);
FIELD(treering_stats, spill_reserved_bytes, 1040, 8);
FIELD(treering_stats, all_time_peak_paused_bytes, 1048, 8);
FIELD(treering_stats, all_time_peak_spilled_bytes, 1056, 8);

VALUE(sizeof(treering_span), 72);
FIELD(treering_span, address, 0, 8);
FIELD(treering_span, size_bytes, 8, 8);
FIELD(treering_span, requested_bytes, 16, 8);
FIELD(treering_span, stream, 24, 8);
FIELD(treering_span, pool, 32, 8);
FIELD(treering_span, generation, 40, 4);
FIELD(treering_span, site, 44, 4);
FIELD(treering_span, state, 48, 4);
FIELD(treering_span, small, 52, 1);
FIELD(treering_span, stitched, 53, 1);
FIELD(treering_span, starts_segment, 54, 1);
FIELD(treering_span, tag, 56, 4);

VALUE(sizeof(treering_tag_stats), 104);
FIELD(treering_tag_stats, block_count, 0, 8);
FIELD(treering_tag_stats, allocated_bytes, 8, 8);
FIELD(treering_tag_stats, page_bytes, 16, 8);
FIELD(treering_tag_stats, saved_bytes, 24, 8);
FIELD(treering_tag_stats, paused, 32, 1);

VALUE(sizeof(treering_backing), 32);
FIELD(treering_backing, allocate, 0, 8);
FIELD(treering_backing, release, 8, 8);
FIELD(treering_backing, finish, 16, 8);
FIELD(treering_backing, context, 24, 8);

VALUE(sizeof(treering_shared_page), 16);
FIELD(treering_shared_page, descriptor, 0, 4);
FIELD(treering_shared_page, size_bytes, 8, 8);
/* NOLINTEND(bugprone-sizeof-expression) */

/* Compiles only while the function has this type, and links only while the library exports it. */
#define FUNCTION(result, name, ...)       \
    void (*const released_##name)(void) = \
        (void (*)(void)) _Generic(name, result (*)(__VA_ARGS__): name)
#define CALL(name, ...) FUNCTION(treering_status, name, __VA_ARGS__)

FUNCTION(const char *, treering_last_error, void);
CALL(treering_create, unsigned, treering_allocator **);
FUNCTION(void, treering_destroy, treering_allocator *);
CALL(treering_probe, treering_allocator *, int);
CALL(treering_alloc, treering_allocator *, int, size_t, CUstream, void **);
CALL(treering_alloc_request, treering_allocator *, const treering_request *, void **);
CALL(treering_free, treering_allocator *, void *);
CALL(treering_record_stream, treering_allocator *, void *, int, CUstream, bool);
CALL(treering_trim, treering_allocator *, int);
CALL(treering_set_limit, treering_allocator *, int, size_t);
FUNCTION(uint32_t, treering_tick, treering_allocator *);
CALL(treering_enable_peer_access, treering_allocator *, int, int);

CALL(treering_tag_create, treering_allocator *, const char *, uint32_t *);
CALL(treering_tag_find, treering_allocator *, const char *, uint32_t *);
FUNCTION(const char *, treering_tag_name, treering_allocator *, uint32_t);
CALL(treering_alloc_tagged, treering_allocator *, const treering_request *, uint32_t, void **);
CALL(treering_pause, treering_allocator *, uint32_t, unsigned);
CALL(treering_resume, treering_allocator *, uint32_t);
CALL(treering_get_tag_stats, treering_allocator *, int, uint32_t, treering_tag_stats *);
CALL(treering_set_spill_limit, treering_allocator *, size_t);
CALL(treering_probe_spill, treering_allocator *, int);

CALL(treering_get_stats, treering_allocator *, int, treering_stats *);
CALL(treering_reset_peaks, treering_allocator *, int);
CALL(treering_reset_totals, treering_allocator *, int);
CALL(treering_walk, treering_allocator *, int, void (*)(void *, const treering_span *), void *);
CALL(treering_find, treering_allocator *, const void *, int *, treering_span *);
CALL(treering_check, treering_allocator *, int);

CALL(treering_pool_create, treering_allocator *, int, const treering_backing *, void *,
     treering_pool **);
FUNCTION(void *, treering_pool_user_data, const treering_pool *);
FUNCTION(void, treering_pool_release, treering_pool *);
CALL(treering_capture_begin, treering_allocator *, int);
CALL(treering_capture_end, treering_allocator *, int);

CALL(treering_export, treering_allocator *, const void *, treering_shared_page *, size_t, size_t *,
     size_t *);
CALL(treering_import_open, int, const treering_shared_page *, size_t, treering_import **, void **);
CALL(treering_import_enable_peer_access, treering_import *, int);
CALL(treering_import_close, treering_import *);

TEST(room_for_later_fields_reads_as_zero) {
    static const treering_stats zeros;
    start(64 * MIB, 0);
    int device = 0;
    treering_stats now;
    treering_span span;
    memset(&now, 0xff, sizeof now);
    memset(&span, 0xff, sizeof span);
    OK(treering_find(allocator, take(1), &device, &span));
    OK(treering_get_stats(allocator, device, &now));
    assert_memory_equal(now.future, &zeros, sizeof now.future);
    assert_memory_equal(span.future, &zeros, sizeof span.future);
}

int main(void) {
    const struct CMUnitTest tests[] = {LISTED(room_for_later_fields_reads_as_zero)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
