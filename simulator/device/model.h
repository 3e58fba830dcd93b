/* Which GPU the devices imitate. treering/base/gpus.py has the figures of real ones. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "device/state.h"

typedef struct {
    char name[64];
    uint64_t context_bytes; /* Part of the device's total, but not of its capacity. */
    int major, minor;
    int multiprocessors, cache_bytes;
    int threads, blocks, shared_bytes; /* Of one multiprocessor. */
} sim_gpu_model;

/* Without a name, an A100 whose first context is free. It is read once and needs no lock. */
const sim_gpu_model *sim_model(void);

/* What the driver calls a device's memory. */
static inline uint64_t sim_total_bytes(void) {
    return sim.config.capacity_bytes + sim_model()->context_bytes;
}

#endif
