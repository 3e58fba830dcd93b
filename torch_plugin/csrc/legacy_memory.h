// Ordinary requests while a script has switched expandable segments off. It wants memory that
// cudaIpcGetMemHandle accepts, so they go to a pool of cudaMalloc segments. PyTorch sees no pool.
#pragma once

#include "pools.h"

namespace treering::legacy_memory {

// Creates the device's pool if there is none. It outlasts the switch, for the next time.
pools::Handle pool(DeviceIndex device);

enum class Occasion { kEmptyCache, kRefusedRequest };
// Returns unused segments to the driver, and says whether there were any.
bool give_back(DeviceIndex device, Occasion occasion);

// The part of the core's pool_free_bytes that is in no pool of PyTorch's.
uint64_t free_bytes(DeviceIndex device);

}  // namespace treering::legacy_memory
