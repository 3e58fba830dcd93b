#include "sites.h"

namespace treering {

void note_out_of_memory(int, size_t) noexcept {}

}  // namespace treering
