#pragma once

namespace treering {

// Python's signal handlers wait for the main thread to run bytecode, which a job stuck in native
// code never does. Call this after giving SIGTERM a Python handler in place of its default action:
// the signal then still ends the process, `grace_seconds` after it arrives at the latest.
void bound_sigterm_delay(int grace_seconds);

}  // namespace treering
