/* Names and descriptions of the errors that the simulator can return or is asked to inject. The
 * driver and the runtime give the same number to each of them. */
#ifndef SIM_ERRORS_H
#define SIM_ERRORS_H

#include "device/state.h"

typedef struct {
    CUresult code;
    const char *driver_name, *runtime_name, *description;
} sim_error;

/* NULL for any other code. */
const sim_error *sim_find_error(int code);

#endif
