"""Whether a simulated script has depended on tensor values, which are never computed."""

import functools
from collections.abc import Callable
from typing import Any

from treering import simulation
from treering.plugin.torch_private import compiler, tensors

_kernels_run_to_print = 0


def were_needed() -> bool:
    return simulation.active() and simulation.value_dependent_kernel_count() > _kernels_run_to_print


def _uncounted(choose_digits: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(choose_digits)
    def choose_digits_uncounted(*arguments: Any, **keywords: Any) -> None:
        global _kernels_run_to_print
        before = simulation.value_dependent_kernel_count()
        choose_digits(*arguments, **keywords)
        _kernels_run_to_print += simulation.value_dependent_kernel_count() - before

    compiler.hide(choose_digits_uncounted)
    return choose_digits_uncounted


def excuse_printing() -> None:
    """PyTorch chooses a tensor's digits with a mask, but the script does not depend on it."""
    tensors.wrap_choice_of_digits(_uncounted)
