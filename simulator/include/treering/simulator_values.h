/* Lets a caller stand in for kernels: it reads their inputs, computes on the host, and has the
 * results written. PyTorch's operations get their values this way.
 *
 * The functions see memory as it will be once all queued work has run, in the order that the host
 * submitted it. Each byte is either known, or a stand-in for what some kernel did not compute.
 * None of them is a CUDA call: nothing is counted, and no stream gains a position.
 *
 * This header is internal: it is not installed, and may change in any release. */
#ifndef TREERING_SIMULATOR_VALUES_H
#define TREERING_SIMULATOR_VALUES_H

#include "simulator.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Until this is called, and again after a reset, no byte is known. */
TREERING_SIM_API void treering_sim_follow_values(void);

/* ---- Reading ---- */

typedef struct {
    uint64_t pattern; /* The first eight bytes, if they are known to repeat. */
    bool repeats;
    bool known;
} treering_sim_values;

TREERING_SIM_API treering_sim_values treering_sim_describe_values(uint64_t address,
                                                                  uint64_t size_bytes);

/* Returns whether all the bytes are known. Those that a queued copy has yet to fetch from the host
 * can only be had by finishing that copy, which this does if it `may_wait`. */
TREERING_SIM_API bool treering_sim_read_values(uint64_t address, void *bytes, uint64_t size_bytes,
                                               bool may_wait);

/* ---- The results of this thread's latest kernel ---- */

/* How many of this thread's kernels have computed nothing. */
TREERING_SIM_API uint64_t treering_sim_idle_kernel_count(void);

/* Queued writes that land when the kernel finishes, and obey the rules of copies and fills. */
TREERING_SIM_API void treering_sim_write_values(uint64_t address, const void *bytes,
                                                uint64_t size_bytes, bool known);
TREERING_SIM_API void treering_sim_fill_values(uint64_t address, uint64_t pattern,
                                               uint64_t size_bytes, bool known);

/* Keeps the bytes, as stand-ins. */
TREERING_SIM_API void treering_sim_forget_values(uint64_t address, uint64_t size_bytes);

/* This thread's next copy of up to eight bytes to the host finds `count` at its source, as when a
 * kernel has counted the elements of a result. A negative count withdraws the answer. */
TREERING_SIM_API void treering_sim_answer_next_read(int64_t count);

/* ---- Graphs ---- */

/* Both functions run inside a CUDA call, and may call only what this header declares. */
typedef struct treering_sim_replay {
    void (*compute)(struct treering_sim_replay *self);
    void (*release)(struct treering_sim_replay *self);
    size_t references; /* The simulator's. */
} treering_sim_replay;

TREERING_SIM_API bool treering_sim_kernel_was_captured(void);

/* For a kernel that was captured: has each launch of its graph compute its results. */
TREERING_SIM_API void treering_sim_compute_at_replay(treering_sim_replay *replay);

#ifdef __cplusplus
}
#endif

#endif
