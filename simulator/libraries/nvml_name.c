/* Programs open NVML by its file name. This library only bears that name: a lookup in it falls
 * through to its one dependency, the simulator, which has the functions in nvml.c. */
#include "treering/simulator.h"

/* A reference, so that no linker drops the dependency as unused. */
TREERING_SIM_API treering_sim_counts (*const treering_sim_nvml_anchor)(void) =
    treering_sim_get_counts;
