#include "operator.h"

#include <algorithm>

namespace treering::values {
namespace {

// PyTorch 2.8 has no public way to the kernel that a registration is about to replace. An explicit
// instantiation may name a private member.
const c10::KernelFunction &kernel_of(const c10::OperatorHandle &handle, c10::DispatchKey key);

template <auto definition>
struct KernelAccess {
    friend const c10::KernelFunction &kernel_of(const c10::OperatorHandle &handle,
                                                c10::DispatchKey key) {
        return (handle.*definition)->op.lookup(c10::DispatchKeySet(key));
    }
};
template struct KernelAccess<&c10::OperatorHandle::operatorDef_>;

class Intercepted final : public c10::OperatorKernel {
  public:
    Intercepted(Operator op, Interceptor interceptor)
        : op_(std::move(op)), interceptor_(interceptor) {}

    void operator()(const c10::OperatorHandle & /*handle*/, c10::DispatchKeySet keys,
                    torch::jit::Stack *stack) {
        interceptor_(op_, keys, *stack);
    }

  private:
    Operator op_;
    Interceptor interceptor_;
};

}  // namespace

Operator::Operator(const c10::OperatorHandle &of, c10::DispatchKey key)
    : handle(of),
      kernel(kernel_of(of, key)),
      name(std::string_view(of.schema().name()).substr(std::size("aten::") - 1)),
      is_random(of.hasTag(at::Tag::nondeterministic_seeded)),
      is_sized_by_values(of.hasTag(at::Tag::dynamic_output_shape)) {
    const auto mentions = [&](const char *part) { return name.find(part) != name.npos; };
    const bool overwrites = is_one_of({"copy_", "fill_", "_cummax_helper", "_cummin_helper"}) ||
                            (is_random && !mentions("rrelu"));
    for (const c10::Argument &argument : of.schema().arguments()) {
        const bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
        // Batch normalisation changes its statistics without saying so.
        const bool is_statistic = argument.name().rfind("running_", 0) == 0;
        roles.push_back(
            {!argument.is_out() && !(is_written && overwrites), is_written || is_statistic});
    }
    runs_on_host = of.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU) &&
                   (!is_random || of.schema().argumentIndexWithName("generator"));
    is_product = (mentions("mm") && !mentions("cumm")) || mentions("conv") || mentions("linalg") ||
                 mentions("dist");
    keeps_sameness =
        !is_random &&
        (of.hasTag(at::Tag::pointwise) ||
         is_one_of({"copy_", "fill_", "all", "any", "amax", "amin", "max", "min", "sum", "mean"}));
    moves_zero = is_one_of(
        {"_softmax", "exp", "sigmoid", "softplus", "add", "add_", "rsub", "clamp", "clamp_min"});
    chooses_indices = is_one_of({"argmax", "argmin", "topk"}) ||
                      (is_one_of({"max", "min"}) && of.schema().returns().size() == 2);
    counts = is_one_of({"equal", "nonzero", "_unique", "_unique2", "unique_consecutive",
                        "unique_dim", "unique_dim_consecutive"});
}

bool Operator::is_one_of(std::initializer_list<std::string_view> names) const {
    return std::find(names.begin(), names.end(), name) != names.end();
}

void intercept(const c10::OperatorHandle &handle, c10::DispatchKey key, Interceptor interceptor) {
    // Never undone, since other threads may run operations while the process ends.
    static auto &registrations = *new std::vector<c10::RegistrationHandleRAII>;
    const Unobserved without_the_warning_of_an_override;
    auto kernel = std::make_unique<Intercepted>(Operator(handle, key), interceptor);
    registrations.push_back(c10::Dispatcher::singleton().registerImpl(
        handle.operator_name(), key,
        c10::KernelFunction::makeFromBoxedKernel(
            c10::BoxedKernel::makeFromFunctor(std::move(kernel))),
        std::nullopt, nullptr, "treering's simulated values"));
}

Unobserved::Unobserved() {
    c10::impl::PODLocalDispatchKeySet only_backends{};
    only_backends.set_included(c10::DispatchKeySet(c10::DispatchKey::BackendSelect));
    only_backends.set_excluded(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                               c10::default_excluded_set);
    c10::impl::_force_tls_local_dispatch_key_set(only_backends);
}

}  // namespace treering::values
