"""Chooses what serves the process's memory, and makes it PyTorch's allocator."""

import dataclasses
from typing import Literal

from treering.base import core, settings
from treering.base.errors import TreeringError
from treering.base.notices import print_notice
from treering.plugin import build, environment, stock
from treering.plugin.shim import Shim


@dataclasses.dataclass(frozen=True)
class Backend:
    """What serves this process's memory."""

    mode: Literal["treering", "stock", "watch"]
    allocator: str
    """Its name in reports: treering, native or expandable."""
    reason: str = ""
    """Why this is not what was asked for, if it is not."""
    allocator_address: int = 0
    """The core's treering_allocator, except in watch mode."""
    shim: Shim | None = None


@dataclasses.dataclass(frozen=True)
class Choice:
    """The settings that cannot change once CUDA has started."""

    allocator: str
    flags: core.Flags
    spill_bytes: int = 0


def current_choice() -> Choice:
    chosen = settings.current()
    return Choice(chosen.allocator, core.Flags.of(chosen), chosen.spill)


def select(choice: Choice, earlier: Backend | None) -> Backend:
    """The best backend that this machine has for the choice. Only before CUDA starts."""
    try:
        shim = build.load()
    except build.ShimUnavailable as error:
        return _select_without_shim(choice, earlier, str(error))
    shim.spare_daemon_threads()
    if choice.allocator != "treering":
        shim.select_pytorch()
        return Backend("watch", choice.allocator, shim=shim)
    address = shim.select_treering(
        int(choice.flags), environment.memory_fraction(), environment.caching_is_on()
    )
    shim.set_spill_limit(choice.spill_bytes)
    return Backend("treering", "treering", allocator_address=address, shim=shim)


def _select_without_shim(choice: Choice, earlier: Backend | None, reason: str) -> Backend:
    if choice.allocator != "treering":
        if earlier is not None and earlier.mode == "stock":
            raise TreeringError(
                f"treering cannot hand back to PyTorch's allocator, because {reason}. Choose the "
                "allocator in the first install(), or with `treering run --allocator`."
            )
        return Backend("watch", choice.allocator, reason)
    if cause := stock.vmm_failure():
        print_notice(f"{no_vmm(cause)}, so PyTorch's allocator runs")
        return Backend("watch", "native", reason)
    address = stock.select(choice.flags, reason)
    core.Allocator(address).set_spill_limit(choice.spill_bytes)
    return Backend("stock", "treering", reason, address)


def no_vmm(cause: str) -> str:
    return f"CUDA's virtual memory API does not work on this device ({cause})"
