// Tells cheaply of most of a model's operations that `Call` would not compute them. Where it is
// not sure, `Call` decides, so a change to what that computes must be matched here.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

#include "operator.h"

namespace treering::values {

// It points to the tensors that it is given.
class Glance {
  public:
    explicit Glance(const Operator &op);
    ~Glance();

    // Each in turn, before the kernel runs.
    template <typename Argument>
    void add_argument(const Argument &argument) {
        add(argument, op_.roles[argument_count_++]);
    }

    // So that the kernel faults if one is paused.
    void announce_operands() const;

    template <typename Returned>
    void add_returned(const Returned &returned) {
        add(returned, {/*is_read=*/false, /*is_written=*/true});
    }

    // After the kernel. Returns whether it has marked the results as unknown.
    bool forget_if_not_computed() const;

  private:
    struct Operand {
        const at::Tensor *tensor;
        Operator::Role role;
    };

    template <typename WithoutTensors>
    void add(const WithoutTensors & /*value*/, Operator::Role /*role*/) {}
    void add(const at::Tensor &tensor, Operator::Role role);
    void add(const std::optional<at::Tensor> &tensor, Operator::Role role);
    void add(const at::TensorList &tensors, Operator::Role role);
    void add(const at::ITensorListRef &tensors, Operator::Role role);
    void add(const std::vector<at::Tensor> &tensors, Operator::Role role);

    bool is_not_computed() const;
    bool is_too_large(int64_t floats) const;
    bool has_only_stand_ins() const;

    const Operator &op_;
    size_t argument_count_ = 0;
    c10::SmallVector<Operand, 12> operands_;  // on the device, with those that it returns
};

}  // namespace treering::values
