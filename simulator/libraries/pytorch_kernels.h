/* The few of PyTorch's kernels that do something here, recognised by their mangled names.
 *
 * PyTorch fills a tensor with a kernel where other code would call cudaMemset, so its contiguous
 * fills run as fills. And nonzero() reads a count from memory that is no tensor, so nothing else
 * would keep that count from being stale. */
#ifndef SIM_PYTORCH_KERNELS_H
#define SIM_PYTORCH_KERNELS_H

#include "device/work.h"

void sim_pytorch_register_kernel(const void *stub, const char *name);

/* What a launch does, which is nothing for any other kernel. Needs the lock. */
sim_work sim_pytorch_kernel_work(const void *stub, void **arguments);

#endif
