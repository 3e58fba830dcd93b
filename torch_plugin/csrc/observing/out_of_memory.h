// torch.OutOfMemoryError: its text, and everyone who hears of it first.
#pragma once

#include <treering/treering.h>

#include "base/torch_versions.h"

namespace treering::out_of_memory {

// From 1 EiB up, PyTorch has other words, and tells nobody else.
void refuse_if_absurd(size_t size_bytes);
// Call it outside every lock: observers run Python.
[[noreturn]] void raise(const treering_request &request, MempoolId_t pool,
                        const std::string &spill_refusal);
void attach_observer(caching::OutOfMemoryObserver observer);
// Errors raised. The core's count also has the requests that a second attempt served.
std::atomic<int64_t> &count(DeviceIndex device);

}  // namespace treering::out_of_memory
