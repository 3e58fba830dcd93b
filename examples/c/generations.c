/* Allocates in a loop that forgets one block each turn, and watches the live bytes grow. */
#include <stdio.h>
#include <stdlib.h>
#include <treering/inspect.h>

enum { DEVICE = 0, MIB = 1 << 20 };

static void check(treering_status status) {
    if (status != TREERING_OK) {
        fprintf(stderr, "treering: %s\n", treering_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    treering_allocator *allocator;
    check(treering_create(0, &allocator));

    for (int turn = 0; turn < 3; turn++) {
        uint32_t generation = treering_tick(allocator);
        void *scratch, *forgotten;
        check(treering_alloc(allocator, DEVICE, (size_t)64 * MIB, NULL, &scratch));
        check(treering_alloc(allocator, DEVICE, (size_t)8 * MIB, NULL, &forgotten));
        /* Kernels launched here, on the default stream, may outlast the free. */
        check(treering_free(allocator, scratch));

        treering_stats stats;
        check(treering_get_stats(allocator, DEVICE, &stats));
        unsigned long long live_bytes = stats.requested_bytes[TREERING_ALL].current;
        printf("generation %u: %llu MiB live\n", generation, live_bytes / MIB);
    }

    treering_destroy(allocator);
    return EXIT_SUCCESS;
}
