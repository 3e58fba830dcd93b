// PyTorch's operators and autograd nodes as they run, in plain terms.
//
// They come from RecordFunction, as the profiler's do. That lies below Python and the dispatcher's
// modes, so torch.compile has nothing to trace or guard on, and no tensor is kept past its call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace treering::operations {

// A dense tensor in device memory. Valid during the listener's call.
struct Tensor {
    uint64_t storage_address;
    uint64_t size_bytes;
    const int64_t *sizes;
    size_t rank;
    const char *dtype;  // lasts for ever
    bool is_floating;
    bool is_half_precision;
    bool is_trainable;  // a leaf that requires a gradient
};

struct Operation {
    const void *identity;  // the same at its start and its end
    std::string_view name;
    bool is_autograd_node;
    // A node's own number, or that of the next node when the operation started. May be -1.
    int64_t sequence;
    uint64_t next_sequence;              // of the next node that this thread makes
    uint64_t forward_thread;             // which made the node; for anything else, this one
    const std::vector<Tensor> &tensors;  // its inputs at the start, and its outputs at the end
};

// Runs on the operation's thread, with or without the GIL. The end comes after an exception too.
using Listener = void (*)(const Operation &operation) noexcept;

// On every thread. The caller serialises these two. An operation that is under way keeps the
// listeners that it started with.
void listen(Listener on_start, Listener on_end);
void stop_listening();

}  // namespace treering::operations
