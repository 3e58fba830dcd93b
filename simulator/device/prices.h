/* What the driver's memory calls would cost on a GPU. The published figures disagree, so every call
 * is priced under each set of them. docs/simulator.md gives the sources. */
#ifndef SIM_PRICES_H
#define SIM_PRICES_H

#include <stdint.h>

typedef enum {
    SIM_PRICE_RESERVE,
    SIM_PRICE_CREATE,
    SIM_PRICE_MAP,
    SIM_PRICE_SET_ACCESS,
    SIM_PRICE_UNMAP,
    SIM_PRICE_RELEASE,
    SIM_PRICE_MALLOC,
    SIM_PRICE_FREE,
} sim_priced_call;

/* The third model, in a file of its own that `make cost-model` can write. */
enum { SIM_MEASURED_SIZES = 4 };
extern const double sim_measured_mib[SIM_MEASURED_SIZES];
extern const double sim_prices_by_size_us[][SIM_MEASURED_SIZES];

/* Adds the price of the call, for one handle or allocation of this size, to the counts. */
void sim_charge(sim_priced_call call, uint64_t size_bytes);

#endif
