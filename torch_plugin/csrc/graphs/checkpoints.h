// Saved states of a pool. torch.compile's CUDA graph trees return to one before they record a new
// branch, so that the new graph keeps clear of the tensors that the graphs before it left alive.
#pragma once

#include "base/torch_versions.h"

namespace treering::checkpoints {

std::shared_ptr<caching::AllocatorState> save(DeviceIndex device, MempoolId_t id);
caching::CheckpointDelta restore(DeviceIndex device, const caching::AllocatorState *state);
bool holds_exactly(DeviceIndex device, MempoolId_t id, const std::unordered_set<void *> &pointers);

}  // namespace treering::checkpoints
