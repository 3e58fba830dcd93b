// torch.OutOfMemoryError: its text, and everyone who hears of it first.
#pragma once

#include <treering/treering.h>

#include "torch_versions.h"

namespace treering::out_of_memory {

// Call it outside every lock: observers run Python.
[[noreturn]] void raise(const treering_request &request);
void attach_observer(caching::OutOfMemoryObserver observer);
// Errors raised. The core's count also has the requests that a second attempt served.
std::atomic<int64_t> &count(DeviceIndex device);

}  // namespace treering::out_of_memory
