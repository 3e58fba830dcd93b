#include "glance.h"

#include <algorithm>

#include "bounds.h"
#include "simulator.h"
#include "view.h"

namespace treering::values {

[[gnu::noinline]] Glance::Glance(const Operator &op) : op_(op) {}
[[gnu::noinline]] Glance::~Glance() = default;

[[gnu::noinline]] void Glance::add(const at::Tensor &tensor, Operator::Role role) {
    if (tensor.defined() && tensor.is_cuda() && tensor.layout() == at::kStrided &&
        !tensor.is_nested()) {
        operands_.push_back({&tensor, role});
    }
}

[[gnu::noinline]] void Glance::add(const std::optional<at::Tensor> &tensor, Operator::Role role) {
    if (tensor) {
        add(*tensor, role);
    }
}

[[gnu::noinline]] void Glance::add(const at::TensorList &tensors, Operator::Role role) {
    for (const at::Tensor &tensor : tensors) {
        add(tensor, role);
    }
}

void Glance::add(const at::ITensorListRef &tensors, Operator::Role role) {
    for (const at::Tensor &tensor : tensors) {
        add(tensor, role);
    }
}

void Glance::add(const std::vector<at::Tensor> &tensors, Operator::Role role) {
    add(at::TensorList(tensors), role);
}

[[gnu::noinline]] void Glance::announce_operands() const {
    for (const Operand &operand : operands_) {
        announce(*operand.tensor);
    }
}

// An operand's first byte says enough: that it is not all known, or does not repeat one value.
bool Glance::is_too_large(int64_t floats) const {
    const bool even_if_known = floats > (op_.is_product ? MOST_MODEL_FLOATS : MOST_FLOATS);
    return (even_if_known && !op_.keeps_sameness) ||
           std::any_of(operands_.begin(), operands_.end(), [&](const Operand &operand) {
               if (!operand.role.is_read || operand.tensor->numel() == 0) {
                   return false;
               }
               const auto first = treering_sim_describe_values(address_of(*operand.tensor), 1);
               return !first.known || (even_if_known && !first.repeats);
           });
}

// Whether an input is unknown, and there are no numbers beside it but a model's parameters.
bool Glance::has_only_stand_ins() const {
    bool known = true;
    bool is_blank = true;
    for (const auto &[tensor, role] : operands_) {
        if (!role.is_read) {
            continue;
        }
        if (tensor->numel() == 0 || !tensor->is_non_overlapping_and_dense()) {
            return false;
        }
        const auto values = treering_sim_describe_values(address_of(*tensor), tensor->nbytes());
        known &= values.known;
        is_blank &= !values.known && values.repeats && values.pattern == 0;
    }
    return !known && (is_blank || op_.is_product ||
                      std::any_of(operands_.begin(), operands_.end(), [](const Operand &each) {
                          return each.tensor->requires_grad() && each.tensor->is_leaf();
                      }));
}

bool Glance::is_not_computed() const {
    if (!op_.runs_on_host) {
        return true;
    }
    int64_t floats = 0;
    for (const auto &[tensor, role] : operands_) {
        if (!at::isIntegralType(tensor->scalar_type(), /*includeBool=*/true)) {
            floats = std::max(floats, tensor->numel());
        } else if (role.is_written) {
            return false;
        }
    }
    return floats > MOST_MODEL_FLOATS ? is_too_large(floats)
                                      : !op_.moves_zero && has_only_stand_ins();
}

[[gnu::noinline]] bool Glance::forget_if_not_computed() const {
    if (treering_sim_kernel_was_captured() || !is_not_computed()) {
        return false;
    }
    for (const auto &[tensor, role] : operands_) {
        if (role.is_written && tensor->is_non_overlapping_and_dense()) {
            treering_sim_forget_values(address_of(*tensor), tensor->nbytes());
        } else if (role.is_written) {
            View(*tensor).forget();
        }
    }
    return true;
}

}  // namespace treering::values
