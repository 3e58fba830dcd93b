/* Libraries that cannot work without real kernels. Left alone they would fail with an error that
 * blames the installation, so the calls that start them say what is wrong instead. */
#include <stdio.h>

#include "device/state.h"

#define REFUSES(name, status, explanation)            \
    SIM_EXPORT int name(void) {                       \
        fputs("treering: " explanation "\n", stderr); \
        return status;                                \
    }

enum { CUSPARSE_NOT_SUPPORTED = 10 };

REFUSES(cusparseCreate, CUSPARSE_NOT_SUPPORTED,
        "cuSPARSE does not run on the simulator: sparse products need a GPU")
