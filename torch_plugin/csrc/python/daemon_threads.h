// Lets the interpreter exit while daemon threads are inside PyTorch.
#pragma once

namespace treering {

void spare_daemon_threads();

}  // namespace treering
