// Memory events for torch.profiler.
#pragma once

namespace treering::profiling {

// While it lives, this thread's profiler, if it has one, hears of the blocks that come and go.
// Nothing tells an allocator that profiling has ended, so the core is observed call by call.
class Scope {
  public:
    Scope();
    ~Scope();
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

  private:
    bool observing_;
};

}  // namespace treering::profiling
