// Says which of PyTorch's C++ functions allocate at a site. That tells a concatenation, a cached
// cast or a workspace from any other tensor, however the Python around it is written.
//
// Unwinding takes tens of microseconds, so only a site under suspicion is sampled, and briefly.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace treering {

// Samples the site's next allocations.
void sample_native_stacks(uint32_t site, uint16_t allocations);
// Safe without the GIL and under an allocator's lock.
void note_native_stack(uint32_t site);
// The mangled names of the exported functions that were on the sampled stacks. Needs the GIL.
std::vector<std::string> native_functions(uint32_t site);

}  // namespace treering
