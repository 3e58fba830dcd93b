#include "device/prices.h"

#include "device/state.h"

/* In microseconds. A model that has no figure for a call takes the first's. */
static const struct {
    double first, second;
} prices[] = {
    [SIM_PRICE_RESERVE] = {2, 2},    [SIM_PRICE_CREATE] = {29, 193},
    [SIM_PRICE_MAP] = {2, 1.5},      [SIM_PRICE_SET_ACCESS] = {38, 36},
    [SIM_PRICE_UNMAP] = {34, 26},    [SIM_PRICE_RELEASE] = {23, 23},
    [SIM_PRICE_MALLOC] = {300, 300}, [SIM_PRICE_FREE] = {300, 300},
};

/* The last slope goes on beyond the largest size, so that a huge handle is no bargain. */
static double interpolate(const double by_size[SIM_MEASURED_SIZES], uint64_t size_bytes) {
    double mib = (double)sim_max(size_bytes, TREERING_SIM_GRANULARITY_BYTES) / (double)SIM_MIB;
    int above = 1;
    while (above < SIM_MEASURED_SIZES - 1 && sim_measured_mib[above] < mib) {
        above++;
    }
    int below = above - 1;
    double share =
        (mib - sim_measured_mib[below]) / (sim_measured_mib[above] - sim_measured_mib[below]);
    return by_size[below] + share * (by_size[above] - by_size[below]);
}

static uint64_t nanoseconds(double microseconds) {
    return (uint64_t)(1000 * microseconds);
}

void sim_charge(sim_priced_call call, uint64_t size_bytes) {
    uint64_t *by_model = sim.counts.modelled_ns_by_model;
    by_model[0] += nanoseconds(prices[call].first);
    by_model[1] += nanoseconds(prices[call].second);
    by_model[2] += nanoseconds(interpolate(sim_prices_by_size_us[call], size_bytes));
    sim.counts.modelled_ns = by_model[0];
}
