/* Libraries that cannot work without real kernels. Left alone they would fail with an error that
 * blames the installation, so the calls that start them say what is wrong instead. */
#include <stdio.h>

#include "device/state.h"

#define REFUSES(name, status, explanation)            \
    SIM_EXPORT int name(void) {                       \
        fputs("treering: " explanation "\n", stderr); \
        return status;                                \
    }

enum { NCCL_INVALID_USAGE = 5, CUSPARSE_NOT_SUPPORTED = 10 };

#define NO_NCCL \
    "NCCL does not run on the simulator: use init_process_group(\"gloo\"), or one device"

REFUSES(ncclCommInitAll, NCCL_INVALID_USAGE, NO_NCCL)
REFUSES(ncclCommInitRank, NCCL_INVALID_USAGE, NO_NCCL)
REFUSES(ncclCommInitRankConfig, NCCL_INVALID_USAGE, NO_NCCL)
REFUSES(ncclCommInitRankScalable, NCCL_INVALID_USAGE, NO_NCCL)
REFUSES(cusparseCreate, CUSPARSE_NOT_SUPPORTED,
        "cuSPARSE does not run on the simulator: sparse products need a GPU")
