// A source is the user's own allocator, from which a MemPool takes its segments.
//
// It runs under the core's lock, which is not recursive as PyTorch's is. One that calls Python, as
// vLLM's does, can come back here: the collector may destroy a tensor, a graph or a pool there.
#pragma once

#include <treering/pool.h>

#include "base/torch_versions.h"

namespace treering::sources {

// Keeps `source` alive until the backing's `finish` is called.
treering_backing backing_from(std::shared_ptr<CUDAAllocator> source);
// An exception cannot cross the core, so it waits for this call on the same thread.
void rethrow_error();
void forget_error();

// Above 0 while a source runs on any thread, or deferred work waits. Frees may ignore this module
// while it is 0.
inline std::atomic<int> unsettled{0};
// Whether this thread is inside a source.
bool running();
// For what destructors ask of the core: inside a source, it waits for finish_deferred().
void run_or_defer(std::function<void()> work);
// Returns whether there was anything to do.
bool finish_deferred();
// For what reads the core. It throws inside a source, where it would hang. Elsewhere it finishes
// deferred work, which the fast path leaves behind when it takes back a released pool's segments.
void settle_before(const char *what);

}  // namespace treering::sources
