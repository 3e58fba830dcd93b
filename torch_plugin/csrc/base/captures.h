// When a CUDA graph is being captured, on any device.
#pragma once

#include <functional>

namespace treering::captures {

// From before a capture begins until after it has ended. They nest.
void begin(int device);
void end(int device);

// Waiting for a device ruins a capture. This skips such work, or else holds off begin() meanwhile.
void run_unless_under_way(const std::function<void()> &work);

}  // namespace treering::captures
