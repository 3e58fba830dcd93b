// How large a tensor may be, and still be computed.
#pragma once

#include <cstdint>

namespace treering::values {

// In elements. What steers a program is integers and flags, a few for each token of a batch.
constexpr int64_t MOST_WHOLE_NUMBERS = 1 << 20;
constexpr int64_t MOST_FLOATS = 1 << 16;
// A model's own arithmetic is most of a job's operations, and so gets least.
constexpr int64_t MOST_MODEL_FLOATS = 1 << 12;
// The script itself waits for a count, which is rare, and a wrong one changes its requests.
constexpr int64_t MOST_AWAITED_ELEMENTS = 1 << 24;

}  // namespace treering::values
