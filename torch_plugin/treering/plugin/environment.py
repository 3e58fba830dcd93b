"""Settings that were meant for PyTorch's allocator, and NCCL's, which does not know about ours."""

import functools
import os
import re
from collections.abc import Callable

import torch

from treering.render.terminal import print_notice

# In PyTorch's order of precedence.
_CONFIG_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_FRACTION = "per_process_memory_fraction"
_SETTER = "_accelerator_setAllocatorSettings"
if not hasattr(torch._C, _SETTER):
    _SETTER = "_cuda_cudaCachingAllocator_set_allocator_settings"
_set_options: Callable[[str], None] = getattr(torch._C, _SETTER)
_GRAPH_REGISTER = "NCCL_GRAPH_REGISTER"
_REGISTER_HOOK = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
# Lets a rank tell the value that its launcher's treering set from one that the user did.
_GRAPH_REGISTER_IS_OURS = "_TREERING_SET_NCCL_GRAPH_REGISTER"


def _config() -> tuple[str, str]:
    return next(
        ((name, os.environ[name]) for name in _CONFIG_VARIABLES if name in os.environ), ("", "")
    )


def _options(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+):?(\[[^\]]*\]|[^,]*)", "".join(text.split())))


def memory_fraction() -> float:
    """The share of each device that the user's environment allows."""
    try:
        fraction = float(_options(_config()[1]).get(_FRACTION, 1))
    except ValueError:
        return 1.0
    return fraction if 0 <= fraction <= 1 else 1.0


def caching_is_on() -> bool:
    """False under the variable that compute-sanitizer's users set."""
    return os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") != "1"


def _report_ignored(origin: str, text: str, honoured: tuple[str, ...]) -> None:
    ignored = [
        f"{key}:{value}"
        for key, value in _options(text).items()
        if not key.startswith(("pinned_", *honoured))  # pinned memory is still PyTorch's
    ]
    if ignored:
        _say_once(
            f"ignoring {', '.join(ignored)} in {origin}: such options are for PyTorch's own "
            "allocator, which `--allocator native` keeps"
        )


@functools.cache
def _say_once(text: str) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print_notice(text)


def drop_refused_options() -> None:
    """PyTorch still parses the variable when it first pins memory. It would then fail on a
    mistake, and on any `backend`, which it expects to find running. This parses it sooner."""
    variable, text = _config()
    if not text or _refusal(text) is None:
        return
    _report_ignored(variable, text, honoured=(_FRACTION,))
    options = _options(text).items()
    os.environ[variable] = ",".join(
        f"{key}:{value}" for key, value in options if key.startswith(("pinned_", _FRACTION))
    )
    if reason := _refusal(os.environ[variable]):
        _say_once(f"ignoring the rest of {variable} too: {reason}")
        os.environ[variable] = ""


def _refusal(text: str) -> str | None:
    try:
        _set_options(text)
    except (RuntimeError, ValueError, IndexError) as error:
        return str(error).partition("\n")[0]
    return None


def report_ignored_options(fraction_is_honoured: bool, still_ours: Callable[[], bool]) -> None:
    """Names the options that treering has no use for, now and whenever the script sets more."""
    _report_ignored(*_config(), honoured=(_FRACTION,) if fraction_is_honoured else ())
    drop_refused_options()

    def set_and_report(text: str) -> None:
        _set_options(text)
        if still_ours():
            _report_ignored("the script's allocator settings", text, honoured=())

    setattr(torch._C, _SETTER, set_and_report)


def use_expandable_segments() -> None:
    """Switches them on in PyTorch's allocator, and keeps the user's other options."""
    options = {**_options(_config()[1]), "expandable_segments": "True"}
    options.pop("backend", None)
    _set_options(",".join(f"{key}:{value}" for key, value in options.items()))


def uses_expandable_segments() -> bool:
    return _options(_config()[1]).get("expandable_segments") == "True"


def protect_nccl(needed: bool) -> None:
    """NCCL registers the buffers of a captured collective by their first mapping, which is only
    part of a block that spans pages. It reads this variable when a communicator is made."""
    if needed and _GRAPH_REGISTER not in os.environ:
        os.environ[_GRAPH_REGISTER] = "0"
        os.environ[_GRAPH_REGISTER_IS_OURS] = "1"
    elif not needed and _graph_register_is_ours():
        del os.environ[_GRAPH_REGISTER], os.environ[_GRAPH_REGISTER_IS_OURS]


def _graph_register_is_ours() -> bool:
    return _GRAPH_REGISTER_IS_OURS in os.environ and os.environ.get(_GRAPH_REGISTER) == "0"


def report_nccl() -> None:
    """Says what was done about NCCL, to a job that looks distributed."""
    in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    if not (in_group or "MASTER_ADDR" in os.environ or "WORLD_SIZE" in os.environ):
        return
    if _graph_register_is_ours():
        _say_once(
            f"set {_GRAPH_REGISTER}=0, because NCCL cannot safely register memory that spans "
            "mappings. Set it yourself to choose otherwise"
        )
    for variable in (_GRAPH_REGISTER, _REGISTER_HOOK):
        if os.environ.get(variable, "0").lower() not in ("", "0", "n", "no", "f", "false"):
            _say_once(
                f"keeping your {variable}={os.environ[variable]}, although NCCL may mishandle "
                "treering's memory. Registering a MemPool on NCCL's own allocator is safe"
            )
