// What a thread's events are labelled with in the memory history.
#pragma once

#include <string>
#include <vector>

namespace treering {

struct Labels {
    std::string user_metadata;
    std::vector<std::string> compile_contexts;
};

// A thread frees tensors after its thread-local objects have been destroyed, at exit above all.
// Its labels then start afresh, and are left behind.
Labels &thread_labels();

}  // namespace treering
