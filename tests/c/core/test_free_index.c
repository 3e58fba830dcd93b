#include "free_index.h"
#include "support.h"

#undef LISTED
#define LISTED(name) cmocka_unit_test_setup(name, clear)

static tr_free_index listing;
static tr_extent extents[64];
static size_t extent_count;

static int clear(void **state) {
    (void)state;
    memset(&listing, 0, sizeof listing);
    extent_count = 0;
    return 0;
}

static tr_extent *list(uint64_t address, uint64_t size_bytes) {
    tr_extent *extent = &extents[extent_count++];
    *extent = (tr_extent){.address = address, .size_bytes = size_bytes};
    tr_index_insert(&listing, extent);
    return extent;
}

TEST(classes_rise_with_size_and_stay_in_range) {
    unsigned previous = 0;
    for (uint64_t size = 512; size <= TR_LARGEST_EXTENT_BYTES;
         size += tr_round_up(size / 100, 512)) {
        assert_in_range(tr_size_class(size), previous, previous + 1);
        previous = tr_size_class(size);
    }
    assert_true(tr_size_class(TR_LARGEST_EXTENT_BYTES) + 1 < TR_CLASS_COUNT);
}

TEST(the_tightest_fit_wins_and_then_the_lowest_address) {
    list(1, 64 * MIB + 4096);
    list(4, 64 * MIB + 1024);
    tr_extent *best = list(3, 64 * MIB + 1024);
    list(5, 64 * MIB + 1024);
    list(2, 64 * MIB);
    assert_ptr_equal(tr_index_find(&listing, 64 * MIB + 512), best);
}

TEST(a_member_of_the_same_class_that_is_too_short_is_passed_over) {
    list(1, 64 * MIB);
    assert_null(tr_index_find(&listing, 64 * MIB + 512));
    tr_extent *larger = list(2, 900 * MIB);
    assert_ptr_equal(tr_index_find(&listing, 64 * MIB + 512), larger);
}

TEST(the_extent_that_new_pages_could_lengthen_is_cut_last) {
    tr_extent gap = {.state = TR_EXTENT_UNMAPPED};
    tr_extent open_ended = {.size_bytes = 64 * MIB, .after = &gap};
    tr_index_insert(&listing, &open_ended);
    assert_ptr_equal(tr_index_find(&listing, 64 * MIB), &open_ended);
    assert_null(tr_index_find(&listing, 65 * MIB));
    tr_extent *hole = list(1, 900 * MIB);
    assert_ptr_equal(tr_index_find(&listing, 64 * MIB), hole);
}

TEST(only_the_sure_search_reaches_deep_into_a_class) {
    tr_extent *fit = list(0, 64 * MIB + 512);
    for (uint64_t i = 1; i <= TR_MEMBERS_COMPARED; i++) {
        list(i, 64 * MIB);
    }
    assert_null(tr_index_find(&listing, fit->size_bytes));
    assert_ptr_equal(tr_index_search(&listing, fit->size_bytes, SIZE_MAX), fit);
}

TEST(visits_follow_size_after_resizing_and_removal) {
    tr_extent *small = list(1, 512);
    tr_extent *moved = list(2, 1024);
    tr_extent *middle = list(3, MIB);
    tr_index_remove(list(4, 8 * MIB));
    tr_index_resize(moved, 2 * MIB);
    assert_ptr_equal(tr_index_largest(&listing), moved);
    assert_ptr_equal(tr_index_next_down(moved), middle);
    assert_ptr_equal(tr_index_next_up(small), middle);
    assert_null(tr_index_next_down(small));
    assert_int_equal(listing.total_bytes, 3 * MIB + 512);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LISTED(classes_rise_with_size_and_stay_in_range),
        LISTED(the_tightest_fit_wins_and_then_the_lowest_address),
        LISTED(a_member_of_the_same_class_that_is_too_short_is_passed_over),
        LISTED(the_extent_that_new_pages_could_lengthen_is_cut_last),
        LISTED(only_the_sure_search_reaches_deep_into_a_class),
        LISTED(visits_follow_size_after_resizing_and_removal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
