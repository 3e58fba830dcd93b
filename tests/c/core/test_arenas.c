#include "guards.h"
#include "parts.h"

TEST(growth_is_cut_into_pages_with_the_rest_in_the_last) {
    tr_extent *extent = NULL;
    OK(tr_arena_grow(&arena, NULL, &(tr_growth){5 * PAGE, 2 * PAGE, 32 * PAGE}, &extent));
    assert_int_equal(treering_sim_get_counts().live_handles, 3);
    assert_int_equal(tr_page_at(extent->region, extent->address + 3 * PAGE)->size_bytes, 2 * PAGE);
    assert_int_equal(tr_page_at(extent->region, extent->address + 4 * PAGE)->size_bytes, PAGE);
    assert_int_equal(tr_releasable_bytes(extent), 5 * PAGE);
    assert_int_equal(extent->after->state, TR_EXTENT_UNMAPPED);
}

TEST(the_best_spot_counts_the_free_memory_on_both_sides_of_a_gap) {
    static tr_free_index free;
    tr_extent *before = grow(NULL, 2);
    tr_extent *middle = grow(before->after, 1);
    tr_extent *after = grow(middle->after, 2);
    tr_extent *gap = tr_arena_shrink(&arena, middle);
    assert_ptr_equal(tr_arena_find_spot(&arena, NULL, 5 * PAGE).gap, after->after);
    tr_index_insert(&free, before);
    tr_index_insert(&free, after);
    tr_spot spot = tr_arena_find_spot(&arena, &free, 5 * PAGE);
    assert_ptr_equal(spot.gap, gap);
    assert_int_equal(spot.missing_bytes, PAGE);
}

TEST(neighbouring_gaps_join_and_an_emptied_region_is_not_used_again) {
    tr_extent *first = grow(NULL, 1);
    tr_extent *second = grow(first->after, 1);
    uint64_t address = first->address;
    tr_arena_shrink(&arena, first);
    assert_int_equal(arena.gaps.count, 2);
    tr_arena_shrink(&arena, second);
    assert_int_equal(arena.gaps.count, 1);
    assert_null(tr_arena_find_spot(&arena, NULL, PAGE).gap);
    assert_int_not_equal(grow(NULL, 1)->address, address);
    assert_null(arena.regions->next);
}

TEST(a_full_region_still_has_room_for_a_guard) {
    tr_extent *extent = grow(NULL, 32);
    assert_int_equal(tr_gap_room_bytes(extent->after), 0);
    assert_true(tr_is_exposed(extent, tr_extent_end(extent)));
    OK(tr_guard_add(extent->after));
    assert_false(tr_is_exposed(extent, tr_extent_end(extent)));
    assert_int_equal(physical(tr_extent_end(extent)), physical(tr_extent_end(extent) - PAGE));
}

TEST(growth_that_fails_at_any_call_leaves_the_gap_as_it_was) {
    tr_extent *gap = grow(NULL, 1)->after;
    uint64_t gap_bytes = gap->size_bytes;
    for (uint64_t nth = 1; nth <= 7; nth++) { /* three to create, three to map, one to grant */
        treering_sim_fail_call(NULL, nth, 1, CUDA_ERROR_OUT_OF_MEMORY);
        tr_extent *extent = NULL;
        assert_int_equal(try_growing(gap, 3, &extent), TREERING_OUT_OF_MEMORY);
        assert_int_equal(gap->size_bytes, gap_bytes);
        assert_int_equal(treering_sim_get_counts().physical_bytes, PAGE);
        assert_int_equal(treering_sim_get_counts().live_mappings, 1);
    }
}

TEST(an_heir_gets_the_regions_and_their_gaps) {
    static tr_arena heir;
    heir = arena;
    tr_extent *extent = grow(NULL, 1);
    tr_arena_bequeath(&arena, &heir);
    assert_true(!arena.regions && !arena.gaps.count && extent->region->arena == &heir);
    assert_ptr_equal(tr_arena_find_spot(&heir, NULL, PAGE).gap, extent->after);
    tr_arena_destroy(&heir);
}

#define WITH_ARENA(name) cmocka_unit_test_setup_teardown(name, open_arena, close_arena)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_ARENA(growth_is_cut_into_pages_with_the_rest_in_the_last),
        WITH_ARENA(the_best_spot_counts_the_free_memory_on_both_sides_of_a_gap),
        WITH_ARENA(neighbouring_gaps_join_and_an_emptied_region_is_not_used_again),
        WITH_ARENA(a_full_region_still_has_room_for_a_guard),
        WITH_ARENA(growth_that_fails_at_any_call_leaves_the_gap_as_it_was),
        WITH_ARENA(an_heir_gets_the_regions_and_their_gaps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
