// CUDA tensors sent through torch.multiprocessing.
#pragma once

#include "base/torch_versions.h"

namespace treering::ipc {

caching::ShareableHandle share(void *pointer);
// Maps a handle for the current device, until the last copy of the result is gone. Takes the
// handles of PyTorch's allocator too.
std::shared_ptr<void> open(const std::string &handle);
// Unmapping waits for the device, which would ruin a capture. This does what had to be put off.
void close_dropped();
// Covers what has been received on `owner`, and what will be.
void enable_peer_access(DeviceIndex owner, DeviceIndex reader);

}  // namespace treering::ipc
