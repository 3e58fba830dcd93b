/* bench_heap_scaling ALLOCATOR LIVE CHURNED: keeps LIVE blocks among as many holes, and replaces
 * random ones of the first CHURNED. Prints the mean time of one free and allocation, its 99.9th
 * percentile and its mean number of instructions, as JSON.
 *
 * A search that grew with the heap would show in the instructions. The times also show the
 * processor's cache misses, most of all when CHURNED equals LIVE. Virtual machines seldom have
 * performance counters, so a parent process counts the instructions by single-stepping. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contenders.h"
#include "request_list.h"

enum { ROUND_PAIRS = 500000, ROUND_COUNT = 5, STEPPED_PAIRS = 200, MOST_LIVE = 1 << 20 };

static uint64_t next_random(void) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return state >> 33;
}

/* From 256 bytes to 64 KiB, with each doubling equally likely. */
static size_t random_size(void) {
    size_t least = (size_t)256 << next_random() % 8;
    return least + (next_random() & (least - 1));
}

static void replace_one(bench_contender contender, void **blocks, size_t churned_count) {
    size_t index = next_random() * churned_count >> 31;
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a random number is below 2^31 */
    contender.release(blocks[index], 0);
    blocks[index] = contender.allocate(random_size(), 0);
}

/* Leaves the first half of `blocks` live, in random order. */
static void fill(bench_contender contender, void **blocks, size_t live_count) {
    for (size_t index = 0; index < 2 * live_count; index++) {
        size_t other = next_random() % (index + 1);
        blocks[index] = blocks[other];
        blocks[other] = contender.allocate(random_size(), 0);
    }
    for (size_t index = live_count; index < 2 * live_count; index++) {
        contender.release(blocks[index], 0);
    }
}

static double mean_ns(bench_contender contender, void **blocks, size_t churned_count) {
    double start_ns = bench_now_ns(CLOCK_THREAD_CPUTIME_ID);
    for (int pair = 0; pair < ROUND_PAIRS; pair++) {
        replace_one(contender, blocks, churned_count);
    }
    return (bench_now_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / ROUND_PAIRS;
}

static int compare(const void *one, const void *other) {
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

/* Includes one reading of the clock. */
static double tail_ns(bench_contender contender, void **blocks, size_t churned_count) {
    static double times_ns[ROUND_PAIRS];
    for (int pair = 0; pair < ROUND_PAIRS; pair++) {
        double start_ns = bench_now_ns(CLOCK_MONOTONIC);
        replace_one(contender, blocks, churned_count);
        times_ns[pair] = bench_now_ns(CLOCK_MONOTONIC) - start_ns;
    }
    qsort(times_ns, ROUND_PAIRS, sizeof *times_ns, compare);
    return times_ns[ROUND_PAIRS - ROUND_PAIRS / 1000];
}

/* Prints the first fields, and then runs STEPPED_PAIRS between two stops. */
static void measure(const char *allocator, size_t live_count, size_t churned_count) {
    bench_contender contender = bench_contender_named(allocator);
    static void *blocks[2 * MOST_LIVE];
    fill(contender, blocks, live_count);
    double best_ns = mean_ns(contender, blocks, churned_count);
    for (int round = 1; round < ROUND_COUNT; round++) {
        double round_ns = mean_ns(contender, blocks, churned_count);
        best_ns = round_ns < best_ns ? round_ns : best_ns;
    }
    printf("{\"pair_ns\":%.2f,\"p999_ns\":%.0f,", best_ns,
           tail_ns(contender, blocks, churned_count));
    if (fflush(stdout) || ptrace(PTRACE_TRACEME, 0, NULL, NULL) || raise(SIGSTOP)) {
        bench_fail("counting instructions needs ptrace, which this system refuses");
    }
    for (int pair = 0; pair < STEPPED_PAIRS; pair++) {
        replace_one(contender, blocks, churned_count);
    }
    (void)raise(SIGSTOP);
}

static int next_stop(pid_t child) {
    int status = 0;
    if (waitpid(child, &status, 0) != child || !WIFSTOPPED(status)) {
        bench_fail("the measuring process ended early");
    }
    return WSTOPSIG(status);
}

static long count_instructions(pid_t child) {
    long count = 0;
    next_stop(child);
    /* The two take turns, which is much quicker on one core. */
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    sched_setaffinity(0, sizeof core, &core);
    sched_setaffinity(child, sizeof core, &core);
    do {
        if (ptrace(PTRACE_SINGLESTEP, child, NULL, NULL)) {
            bench_fail("this system cannot single-step a process");
        }
        count++;
    } while (next_stop(child) == SIGTRAP);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return count;
}

int main(int argument_count, char **arguments) {
    size_t live_count = argument_count == 4 ? strtoul(arguments[2], NULL, 10) : 0;
    size_t churned_count = argument_count == 4 ? strtoul(arguments[3], NULL, 10) : 0;
    if (!churned_count || churned_count > live_count || live_count > MOST_LIVE) {
        bench_fail("usage: bench_heap_scaling ALLOCATOR LIVE CHURNED");
    }
    pid_t child = fork();
    if (child < 0) {
        bench_fail("cannot start a process");
    }
    if (child == 0) {
        measure(arguments[1], live_count, churned_count);
    } else {
        printf("\"instructions\":%ld}\n", count_instructions(child) / STEPPED_PAIRS);
    }
    return EXIT_SUCCESS;
}
