#include "device_kernels.h"

#include <c10/util/ScopeExit.h>

#include "call.h"
#include "host_weights.h"
#include "simulator.h"

namespace treering::values {
namespace {

OnUnknown *tell_of_unknown = nullptr;

// Kernels call other operators, which have their results by the time they return. So an operation
// needs computing only if it has itself launched a kernel that computed nothing.
class Running {
  public:
    explicit Running(const Operator &op) : op_(op) {
        innermost_ = this;
    }
    Running(const Running &) = delete;
    Running &operator=(const Running &) = delete;

    ~Running() {
        innermost_ = caller_;
        if (caller_ != nullptr) {
            caller_->settled_kernels_ += treering_sim_idle_kernel_count() - first_kernel_;
        } else {
            treering_sim_note_operand(0);  // it may have launched nothing
        }
    }

    bool has_idle_kernels() const {
        return treering_sim_idle_kernel_count() - first_kernel_ > settled_kernels_;
    }

    static bool is_inside(bool Operator::*trait) {
        const Running *running = innermost_;
        while (running != nullptr && !(running->op_.*trait)) {
            running = running->caller_;
        }
        return running != nullptr;
    }

  private:
    static inline thread_local Running *innermost_ = nullptr;

    const Operator &op_;
    Running *caller_ = innermost_;
    uint64_t first_kernel_ = treering_sim_idle_kernel_count();
    uint64_t settled_kernels_ = 0;
};

void run(const Operator &op, c10::DispatchKeySet keys, torch::jit::Stack &stack) {
    const Running running(op);
    Call call(op, torch::jit::last(stack, op.roles.size()));
    call.keep_inputs_that_it_changes();
    call.announce_operands();
    op.kernel.callBoxed(op.handle, keys, &stack);
    if (running.has_idle_kernels()) {
        call.finish(torch::jit::last(stack, op.handle.schema().returns().size()));
    }
}

bool is_unknown(const at::Tensor &tensor) {
    return tensor.is_cuda() && !View(tensor).summarise().known;
}

void run_counting(const Operator &op, c10::DispatchKeySet keys, torch::jit::Stack &stack) {
    const auto arguments = torch::jit::last(stack, op.roles.size());
    if (!arguments[0].toTensor().is_cuda()) {
        run(op, keys, stack);
        return;
    }
    Call call(op, arguments);
    const std::optional<int64_t> count = call.count();
    if (!count || !call.summarise_inputs()) {
        (*tell_of_unknown)(/*sized_a_result=*/op.name != "equal");
    }
    treering_sim_answer_next_read(count.value_or(0));
    const auto withdraw = c10::make_scope_exit([] { treering_sim_answer_next_read(-1); });
    run(op, keys, stack);
}

void note_read(const at::Tensor &source) {
    if (!Running::is_inside(&Operator::counts) && is_unknown(source)) {
        (*tell_of_unknown)(Running::is_inside(&Operator::is_sized_by_values));
    }
}

void run_reading(const Operator &op, c10::DispatchKeySet keys, torch::jit::Stack &stack) {
    note_read(stack.back().toTensor());
    op.kernel.callBoxed(op.handle, keys, &stack);
}

void run_copying(const Operator &op, c10::DispatchKeySet keys, torch::jit::Stack &stack) {
    const at::Tensor destination = torch::jit::peek(stack, 0, op.roles.size()).toTensor();
    c10::IValue &source = torch::jit::peek(stack, 1, op.roles.size());
    if (destination.is_cpu()) {
        note_read(source.toTensor());
    }
    const bool is_left_out = leave_out_of_upload(source);
    run(op, keys, stack);
    if (is_left_out) {
        View(destination).forget();
    }
}

// Null for an operator that launches nothing.
Interceptor interceptor_for(const Operator &op) {
    if (op.kernel.isFallthrough() ||
        op.is_one_of({"empty", "empty_strided", "resize_", "set_", "record_stream"})) {
        return nullptr;
    }
    for (const c10::Argument &returned : op.handle.schema().returns()) {
        if (returned.alias_info() && !returned.alias_info()->isWrite()) {
            return nullptr;
        }
    }
    return op.name == "_local_scalar_dense" ? run_reading : op.counts ? run_counting : run;
}

}  // namespace

void compute_small_results(OnUnknown on_unknown) {
    tell_of_unknown = new OnUnknown(std::move(on_unknown));  // outlives Python
    treering_sim_follow_values();
    c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
        const std::optional<c10::OperatorHandle> handle = dispatcher.findSchema(name);
        if (handle && name.getNamespace() == "aten" &&
            handle->hasKernelForDispatchKey(c10::DispatchKey::CUDA)) {
            if (const Interceptor found =
                    interceptor_for(Operator(*handle, c10::DispatchKey::CUDA))) {
                intercept(*handle, c10::DispatchKey::CUDA, found);
            }
        }
    }
    // It has one kernel for all devices, which launches without calling another operator.
    intercept(dispatcher.findSchemaOrThrow("aten::copy_", ""), c10::DispatchKey::CUDA, run_copying);
}

}  // namespace treering::values
