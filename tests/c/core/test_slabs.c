#include "host.h"
#include "slab.h"
#include "support.h"

enum { RECORD_BYTES = 40, COUNT = 2000 };

static tr_slab slab;

static int destroy(void **state) {
    (void)state;
    tr_slab_destroy(&slab);
    assert_int_equal(tr_host_bytes(), 0);
    return 0;
}

TEST(reserved_records_are_taken_without_more_memory_and_do_not_overlap) {
    slab = (tr_slab){.record_bytes = RECORD_BYTES};
    assert_true(tr_slab_reserve(&slab, COUNT));
    uint64_t host_bytes = tr_host_bytes();
    static unsigned char *taken[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        taken[i] = memset(tr_slab_take(&slab), (int)(i % 251), RECORD_BYTES);
    }
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(taken[i][0] == i % 251 && taken[i][RECORD_BYTES - 1] == i % 251);
    }
    assert_int_equal(tr_host_bytes(), host_bytes);
}

TEST(the_record_given_last_is_taken_first) {
    slab = (tr_slab){.record_bytes = RECORD_BYTES};
    assert_true(tr_slab_reserve(&slab, 2));
    size_t spare_count = slab.spare_count;
    void *first = tr_slab_take(&slab);
    void *second = tr_slab_take(&slab);
    tr_slab_give(&slab, second);
    tr_slab_give(&slab, first);
    assert_int_equal(slab.spare_count, spare_count);
    assert_ptr_equal(tr_slab_take(&slab), first);
}

TEST(records_of_whole_cache_lines_start_on_one) {
    slab = (tr_slab){.record_bytes = 128};
    assert_true(tr_slab_reserve(&slab, COUNT));
    while (slab.spare_count) {
        assert_int_equal((uintptr_t)tr_slab_take(&slab) % 64, 0);
    }
}

#define WITH_SLAB(name) cmocka_unit_test_teardown(name, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_SLAB(reserved_records_are_taken_without_more_memory_and_do_not_overlap),
        WITH_SLAB(the_record_given_last_is_taken_first),
        WITH_SLAB(records_of_whole_cache_lines_start_on_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
