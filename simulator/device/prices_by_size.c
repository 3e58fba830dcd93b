/* The third cost model, from a public measurement on an H100. `make cost-model` replaces this file
 * with the measurements of a GPU check. */
#include "device/prices.h"

const double sim_measured_mib[SIM_MEASURED_SIZES] = {2, 16, 64, 256};

const double sim_prices_by_size_us[][SIM_MEASURED_SIZES] = {
    [SIM_PRICE_RESERVE] = {2, 2, 2, 2},
    [SIM_PRICE_CREATE] = {10, 12, 11, 15},
    [SIM_PRICE_MAP] = {2, 2, 2, 2},
    [SIM_PRICE_SET_ACCESS] = {77, 77, 77, 98},
    [SIM_PRICE_UNMAP] = {36, 36, 36, 36},
    [SIM_PRICE_RELEASE] = {36, 39, 49, 91},
    /* Only their sum is known, 65 to 217. It is halved, and spread evenly over the sizes. */
    [SIM_PRICE_MALLOC] = {32.5, 36.7, 51.1, 108.5},
    [SIM_PRICE_FREE] = {32.5, 36.7, 51.1, 108.5},
};
