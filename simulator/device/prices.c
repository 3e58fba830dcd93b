#include "device/prices.h"

#include "device/state.h"

enum { SIZE_COUNT = 4 };
static const double measured_mib[SIZE_COUNT] = {2, 16, 64, 256};

/* In microseconds. A model that has no figure for a call takes the first's. */
static const struct {
    double first, second, third[SIZE_COUNT];
} prices[] = {
    [SIM_PRICE_RESERVE] = {2, 2, {2, 2, 2, 2}},
    [SIM_PRICE_CREATE] = {29, 193, {10, 12, 11, 15}},
    [SIM_PRICE_MAP] = {2, 1.5, {2, 2, 2, 2}},
    [SIM_PRICE_SET_ACCESS] = {38, 36, {77, 77, 77, 98}},
    [SIM_PRICE_UNMAP] = {34, 26, {36, 36, 36, 36}},
    [SIM_PRICE_RELEASE] = {23, 23, {36, 39, 49, 91}},
    /* Only their sum is known, 65 to 217. It is halved, and spread evenly over the sizes. */
    [SIM_PRICE_MALLOC] = {300, 300, {32.5, 36.7, 51.1, 108.5}},
    [SIM_PRICE_FREE] = {300, 300, {32.5, 36.7, 51.1, 108.5}},
};

/* The last slope goes on beyond the largest size, so that a huge handle is no bargain. */
static double interpolate(const double by_size[SIZE_COUNT], uint64_t size_bytes) {
    double mib = (double)sim_max(size_bytes, TREERING_SIM_GRANULARITY_BYTES) / (double)SIM_MIB;
    int above = 1;
    while (above < SIZE_COUNT - 1 && measured_mib[above] < mib) {
        above++;
    }
    int below = above - 1;
    double share = (mib - measured_mib[below]) / (measured_mib[above] - measured_mib[below]);
    return by_size[below] + share * (by_size[above] - by_size[below]);
}

static uint64_t nanoseconds(double microseconds) {
    return (uint64_t)(1000 * microseconds);
}

void sim_charge(sim_priced_call call, uint64_t size_bytes) {
    uint64_t *by_model = sim.counts.modelled_ns_by_model;
    by_model[0] += nanoseconds(prices[call].first);
    by_model[1] += nanoseconds(prices[call].second);
    by_model[2] += nanoseconds(interpolate(prices[call].third, size_bytes));
    sim.counts.modelled_ns = by_model[0];
}
