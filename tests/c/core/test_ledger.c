#include "support.h"

static treering_turn turn_of(treering_ledger *ledger) {
    treering_turn turn;
    treering_ledger_turn(ledger, 0, &turn);
    return turn;
}

TEST(a_block_carries_its_generation_size_and_site) {
    start(64 * MIB, 0);
    treering_tick(allocator);
    assert_int_equal(treering_tick(allocator), 2);
    char *pointer = serve((treering_request){.size_bytes = 1001, .site = 300});
    treering_tick(allocator);
    treering_block block;
    assert_int_equal(treering_ledger_blocks(treering_allocator_ledger(allocator), 0, &block, 1), 1);
    assert_memory_equal(&block, (&(treering_block){(uintptr_t)pointer, 1001, 2, 300}),
                        sizeof block);
}

TEST(floor_and_peak_start_again_at_each_tick) {
    start(64 * MIB, 0);
    treering_ledger *ledger = treering_allocator_ledger(allocator);
    give(take(9000));
    char *old = take(100);
    take(20);
    treering_tick(allocator);
    char *young = take(3);
    give(old);
    give(young);
    treering_turn expected = {.live_bytes = 20,
                              .live_count = 1,
                              .floor_bytes = 20,
                              .peak_bytes = 123,
                              .allocation_count = 1,
                              .all_time_peak_bytes = 9000};
    treering_turn turn = turn_of(ledger);
    assert_memory_equal(&turn, &expected, sizeof turn);
    treering_restart_all_time_peaks(allocator);
    assert_int_equal(turn_of(ledger).all_time_peak_bytes, 20);
}

TEST(a_ledger_alone_follows_many_blocks_by_site) {
    start(64 * MIB, 0);
    enum { COUNT = 30000 };
    treering_ledger *ledger = NULL;
    OK(treering_ledger_create(&ledger));
    for (uintptr_t i = 1; i <= COUNT; i++) {
        OK(treering_ledger_add(ledger, 0, (void *)(i * 512), 10, i % 3));
    }
    for (uintptr_t i = 1; i <= COUNT; i += 3) {
        OK(treering_ledger_remove(ledger, 0, (void *)(i * 512)));
    }
    FAILS(treering_ledger_add(ledger, 0, (void *)1024, 1, 0), TREERING_INVALID_POINTER, "already");
    FAILS(treering_ledger_remove(ledger, 0, (void *)512), TREERING_INVALID_POINTER, "not in");

    treering_site_usage usage[3];
    const treering_site_usage expected[] = {{100000, 10000}, {0, 0}, {100000, 10000}};
    assert_int_equal(treering_ledger_sites(ledger, 0, usage, 3), 3);
    assert_memory_equal(usage, expected, sizeof usage);
    assert_int_equal(treering_ledger_devices(ledger), 1);
    treering_ledger_destroy(ledger);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LISTED(a_block_carries_its_generation_size_and_site),
        LISTED(floor_and_peak_start_again_at_each_tick),
        LISTED(a_ledger_alone_follows_many_blocks_by_site),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
