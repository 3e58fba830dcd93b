/* bench_api_speed ALLOCATOR REQUEST_LIST: prints the CPU time of one allocation and its free in the
 * fastest pass over the list, as JSON. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <treering/simulator.h>

#include "contenders.h"
#include "request_list.h"

static const bench_request *map_requests(const char *path, size_t *count) {
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        bench_fail("cannot open the request list");
    }
    const void *requests = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (requests == MAP_FAILED) {
        bench_fail("cannot read the request list");
    }
    *count = status.st_size / sizeof(bench_request);
    return requests;
}

static void play(bench_contender contender, const bench_request *requests, size_t count,
                 void **blocks) {
    for (const bench_request *request = requests; request != requests + count; request++) {
        if (request->size_bytes) {
            blocks[request->slot] = contender.allocate(request->size_bytes, request->stream);
        } else {
            contender.release(blocks[request->slot], request->stream);
        }
    }
}

int main(int argument_count, char **arguments) {
    if (argument_count != 3) {
        bench_fail("usage: bench_api_speed ALLOCATOR REQUEST_LIST");
    }
    bench_contender contender = bench_contender_named(arguments[1]);
    size_t count = 0;
    const bench_request *requests = map_requests(arguments[2], &count);
    bench_extent extent = bench_extent_of(requests, count);
    void **blocks = calloc(extent.slot_count, sizeof *blocks);
    if (!blocks || extent.stream_count > BENCH_MAX_STREAMS) {
        bench_fail("the request list has too many blocks or streams");
    }
    double best_ns = 0;
    uint64_t driver_calls = 0;
    for (int pass = -BENCH_WARM_PASSES; pass < BENCH_TIMED_PASSES; pass++) {
        uint64_t calls_before = treering_sim_get_counts().memory_calls;
        double start_ns = bench_now_ns(CLOCK_THREAD_CPUTIME_ID);
        play(contender, requests, count, blocks);
        double pair_ns = 2 * (bench_now_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / (double)count;
        if (pass == 0 || pair_ns < best_ns) {
            best_ns = pair_ns;
            driver_calls = treering_sim_get_counts().memory_calls - calls_before;
        }
    }
    printf("{\"pair_ns\":%.2f,\"driver_calls\":%" PRIu64 "}\n", best_ns, driver_calls);
    free(blocks);
    return EXIT_SUCCESS;
}
