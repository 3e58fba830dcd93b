#include "support.h"

TEST(statistics_tell_requested_from_allocated_and_small_from_large) {
    start(64 * MIB, 0);
    take(1);
    give(take(3 * MIB + 1));
    treering_stats now = stats();
    assert_memory_equal(&now.requested_bytes[TREERING_ALL],
                        (&(treering_gauge){1, 3 * MIB + 2, 3 * MIB + 2, 3 * MIB + 1}),
                        sizeof(treering_gauge));
    assert_int_equal(now.allocated_bytes[TREERING_SMALL].current, 512);
    assert_int_equal(now.allocated_bytes[TREERING_LARGE].peak, 3 * MIB + 512);
    assert_int_equal(now.stranded_bytes[TREERING_ALL].current, 2 * MIB - 512);

    OK(treering_trim(allocator, 0));
    OK(treering_reset_peaks(allocator, 0));
    OK(treering_reset_totals(allocator, 0));
    now = stats();
    assert_memory_equal(&now.requested_bytes[TREERING_ALL], (&(treering_gauge){1, 1, 0, 0}),
                        sizeof(treering_gauge));
    assert_int_equal(now.reserved_bytes[TREERING_ALL].peak, 2 * MIB);
    assert_int_equal(now.all_time_peak_reserved_bytes, 6 * MIB);
}

TEST(driver_calls_agree_with_the_drivers_own_count) {
    start(1024 * MIB, 0);
    char *kept[4];
    make_holes(kept, 4, 4 * MIB);
    treering_tick(allocator);
    give(take(16 * MIB));
    treering_tick(allocator);
    treering_driver_calls calls;
    treering_get_driver_calls(allocator, &calls);
    assert_int_equal(calls.create, treering_sim_call_count("cuMemCreate"));
    assert_int_equal(calls.map, treering_sim_call_count("cuMemMap"));
    assert_int_equal(calls.last_call_generation, 1);
}

typedef struct totals {
    uint64_t bytes, stitched_address, next_address;
} totals;

static void add_span(void *context, const treering_span *span) {
    totals *seen = context;
    assert_true(span->starts_segment || span->address == seen->next_address);
    seen->next_address = span->address + span->size_bytes;
    seen->bytes += span->size_bytes;
    seen->stitched_address +=
        span->stitched && span->state == TREERING_SPAN_LIVE ? span->address : 0;
}

TEST(a_walk_shows_aliased_bytes_once_at_the_blocks_address) {
    start(1024 * MIB, 0);
    char *kept[4];
    make_holes(kept, 4, 4 * MIB);
    char *stitched = take(11 * MIB);
    totals seen = {0};
    OK(treering_walk(allocator, 0, add_span, &seen));
    assert_int_equal(seen.bytes, reserved_bytes());
    assert_int_equal(seen.stitched_address, (uintptr_t)stitched);

    int device = -1;
    treering_span span;
    OK(treering_find(allocator, stitched + 10 * MIB, &device, &span));
    assert_int_equal(span.address, (uintptr_t)stitched);
    assert_int_equal(treering_find(allocator, stitched + 11 * MIB, &device, &span),
                     TREERING_INVALID_POINTER);
}

static void spell_event(void *context, const treering_event *event) {
    static const char letters[] = {
        [TREERING_EVENT_ALLOC] = 'a',          [TREERING_EVENT_FREE] = 'f',
        [TREERING_EVENT_FREE_COMPLETED] = 'c', [TREERING_EVENT_TICK] = 't',
        [TREERING_EVENT_MOVE_OUT] = '<',       [TREERING_EVENT_MOVE_IN] = '>'};
    char *text = context;
    text[strlen(text)] = letters[event->kind];
}

TEST(an_observer_sees_a_stitched_block_move_until_it_is_removed) {
    start(1024 * MIB, 0);
    char *kept[2];
    make_holes(kept, 2, 4 * MIB);
    char text[32] = "";
    OK(treering_add_observer(allocator, spell_event, text));
    give(take(8 * MIB));
    treering_tick(allocator);
    treering_remove_observer(allocator, spell_event, text);
    take(1);
    assert_string_equal(text, "<<>afc<>>t");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LISTED(statistics_tell_requested_from_allocated_and_small_from_large),
        LISTED(driver_calls_agree_with_the_drivers_own_count),
        LISTED(a_walk_shows_aliased_bytes_once_at_the_blocks_address),
        LISTED(an_observer_sees_a_stitched_block_move_until_it_is_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
