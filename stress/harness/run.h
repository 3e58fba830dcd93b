/* A whole run of the stress program: how long it lasts, and what it reports. */
#ifndef STRESS_RUN_H
#define STRESS_RUN_H

#include "world.h"

struct run {
    char command[512]; /* the program and the options that a repeat needs too */
    uint64_t seed;
    uint64_t seconds, operations, rounds; /* it ends at the first of these that is not 0 */
    enum threading threading;
    double started_seconds, reported_seconds;
    struct tally tally;
};

/* Many short lives of an allocator, each with a plan and a seed of its own. */
void run_rounds(struct run *run);
/* One long life, in which what the allocator holds has to level off. */
void run_soak(struct run *run);

/* How much of the run is over, from 0 to 1. */
double run_fraction_done(const struct run *run);
void run_show_progress(struct run *run);
void run_print_summary(const struct run *run, bool as_json);

#endif
