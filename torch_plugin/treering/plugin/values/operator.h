// One of PyTorch's operators, with the kernel that this library stands in front of.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <string_view>

namespace treering::values {

struct Operator {
    Operator(const c10::OperatorHandle &of, c10::DispatchKey key);

    bool is_one_of(std::initializer_list<std::string_view> names) const;

    c10::OperatorHandle handle;
    c10::KernelFunction kernel;
    std::string_view name;  // without "aten::" or an overload's name

    struct Role {
        bool is_read, is_written;
    };
    std::vector<Role> roles;  // of each argument

    bool runs_on_host;  // and leaves the host's random numbers alone
    bool is_random;
    bool is_product;       // its work grows faster than its operands
    bool keeps_sameness;   // if each input repeats one value, so does each result
    bool moves_zero;       // it makes probabilities or scales, or adds a constant
    bool chooses_indices;  // its last result holds the places of the best elements
    bool counts;           // the host reads what a kernel has counted, to size or give the result
    bool is_sized_by_values;
};

using Interceptor = void (*)(const Operator &op, c10::DispatchKeySet keys,
                             torch::jit::Stack &stack);

// From now on and on every thread, calls that reach the operator's kernel for `key` go to
// `interceptor`. They have passed autograd, autocast, subclasses and modes by then.
void intercept(const c10::OperatorHandle &handle, c10::DispatchKey key, Interceptor interceptor);

// While it lives, this thread's operations are seen by no mode, profiler or warning filter.
class Unobserved : c10::WarningHandler {
  public:
    Unobserved();

  private:
    void process(const c10::Warning & /*warning*/) override {}

    c10::impl::ForceDispatchKeyGuard keys_;
    at::DisableRecordFunctionGuard profiler_;
    c10::WarningUtils::WarningHandlerGuard warnings_{this};
};

}  // namespace treering::values
