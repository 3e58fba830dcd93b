"""Puts a function in front of one of PyTorch's."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
    """`stand_in` is given the original and then the arguments. Modules of torch.distributed that
    have imported the function by name get it too."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return stand_in(original, *arguments, **keywords)

    setattr(owner, name, wrapper)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and vars(module).get(name) is original:
            setattr(module, name, wrapper)
