"""Puts treering, or a watch on PyTorch's own allocator, into PyTorch.

Nothing here starts CUDA: the script may yet choose its devices, or fork. So the work has two
halves, the choice of allocator in install() and everything else once PyTorch starts CUDA.
"""

import ctypes
import dataclasses
import threading
from types import ModuleType
from typing import Literal

import torch

from treering import core, diagnosis, machine, settings
from treering.errors import TreeringError
from treering.plugin import build, environment, processes, stock, stock_statistics
from treering.render.terminal import print_notice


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
    shim: ModuleType | None = None


@dataclasses.dataclass(frozen=True)
class _Choice:
    """The settings that cannot change once CUDA has started."""

    allocator: str
    flags: core.Flags


_lock = threading.RLock()  # guards the choice against two threads that install at once
_choice: _Choice | None = None
_backend: Backend | None = None
_started = False


def backend() -> Backend | None:
    """None until CUDA has started."""
    return _backend if _started else None


def install() -> None:
    """Applies the current settings. May be called again, with others until CUDA starts."""
    global _choice, _backend
    with _lock:
        choice = _current_choice()
        if choice == _choice and (_cuda_has_started() or not _displaced()):
            return
        if _cuda_has_started():
            raise _too_late()
        _require_driver()
        if choice.allocator == "treering":
            environment.drop_refused_options()
        try:
            _backend = _select(choice)
        except RuntimeError as error:
            # Pinning memory starts PyTorch's allocator without Python's knowing.
            if "already initialized allocator" in str(error):
                raise _too_late() from None
            raise
        environment.protect_nccl(_backend.mode != "watch")
        first, _choice = _choice is None, choice
        if first:
            processes.pass_on_to_children()
            _explain_failed_start()
            diagnosis.start(_backend.shim)
            torch.cuda._lazy_call(_on_cuda_start)


class _Installer(torch.cuda.memory._CUDAAllocator):
    """change_current_allocator calls allocator(), which is the moment to do the rest."""

    def __init__(self) -> None:
        pass

    def allocator(self) -> "torch._C._cuda_CUDAAllocator":
        install()
        selected = torch._C._cuda_getAllocator()
        if selected is None:  # PyTorch would take that for an allocator, and crash
            raise TreeringError(
                "watch mode keeps PyTorch's allocator, so there is none to change to: call "
                "treering.install() instead"
            )
        return selected


def allocator() -> torch.cuda.memory._CUDAAllocator:
    """Changes nothing until it is passed to change_current_allocator."""
    if _choice is None and _cuda_has_started():
        raise _too_late()
    return _Installer()


def legacy_ipc_pool() -> torch.cuda.MemPool:
    """A new pool of cudaMalloc memory on the current device."""
    torch.cuda.init()
    return torch.cuda.MemPool(stock.cuda_malloc_allocator())


def _current_choice() -> _Choice:
    chosen = settings.current()
    flags = core.Flags.NONE
    if not chosen.stitching:
        flags |= core.Flags.NO_STITCHING
    if not chosen.shared_pages:
        flags |= core.Flags.NO_SHARED_PAGES
    return _Choice(chosen.allocator, flags)


def _cuda_has_started() -> bool:
    return bool(torch.cuda.is_initialized() or torch.cuda._initialized)  # the latter after a fork


def _too_late() -> TreeringError:
    if _choice is not None:
        return TreeringError(
            "allocator, stitching and shared_pages cannot change after CUDA has started. Give them "
            "to the first treering.install(), or to `treering run`."
        )
    return TreeringError(
        "CUDA has already started, and PyTorch cannot change its allocator after that. Call "
        "treering.install() before the first use of CUDA or of pinned memory (in a notebook, "
        "restart the kernel first), or start the script with `treering run`."
    )


def _require_driver() -> None:
    try:
        ctypes.CDLL("libcuda.so.1")  # loading it does not initialise it
    except OSError:
        machine.load_driver()


def _explain_failed_start() -> None:
    start = torch._C._cuda_init

    def start_or_explain() -> None:
        try:
            start()
        except RuntimeError:
            machine.load_driver()  # names the cause, and --simulate, if there is no GPU
            raise

    torch._C._cuda_init = start_or_explain


def _select(choice: _Choice) -> Backend:
    try:
        shim = build.load()
    except build.ShimUnavailable as error:
        return _select_without_shim(choice, str(error))
    shim.spare_daemon_threads()
    if choice.allocator != "treering":
        shim.select_pytorch()
        return Backend("watch", choice.allocator, shim=shim)
    address = shim.select_treering(
        int(choice.flags), environment.memory_fraction(), environment.caching_is_on()
    )
    return Backend("treering", "treering", allocator_address=address, shim=shim)


def _select_without_shim(choice: _Choice, reason: str) -> Backend:
    if choice.allocator != "treering":
        if _backend is not None and _backend.mode == "stock":
            raise TreeringError(
                f"treering cannot hand back to PyTorch's allocator, because {reason}. Choose the "
                "allocator in the first install(), or with `treering run --allocator`."
            )
        return Backend("watch", choice.allocator, reason)
    if cause := stock.vmm_failure():
        print_notice(f"{_no_vmm(cause)}, so PyTorch's allocator runs")
        return Backend("watch", "native", reason)
    return Backend("stock", "treering", reason, stock.select(choice.flags, reason))


def _no_vmm(cause: str) -> str:
    return f"CUDA's virtual memory API does not work on this device ({cause})"


def _displaced() -> bool:
    """Whether the script has since chosen an allocator that is neither ours nor PyTorch's."""
    if _backend is None or _backend.mode != "treering" or _backend.shim is None:
        return False
    return not _backend.shim.treering_is_selected()


def _on_cuda_start() -> None:
    global _backend
    assert _backend is not None
    if _displaced():
        reason = "the script chose another allocator, which treering can neither replace nor watch"
        print_notice(reason)
        _backend = Backend("watch", "native", reason)
    elif _backend.mode == "watch":
        _prepare_watching(_backend)
    else:
        _prepare_allocating(_backend)
    _announce(_backend)


def _prepare_watching(chosen: Backend) -> None:
    global _backend
    if chosen.allocator == "expandable":
        environment.use_expandable_segments()
    elif environment.uses_expandable_segments():
        _backend = dataclasses.replace(chosen, allocator="expandable")
    if chosen.shim is None:
        print_notice(f"cannot watch PyTorch's allocator, because {chosen.reason}")


def _prepare_allocating(chosen: Backend) -> None:
    if chosen.mode == "stock":
        print_notice(f"running without {stock.MISSING}, because {chosen.reason}")
        stock_statistics.provide(chosen.allocator_address)
    else:
        processes.label_shared_tensors()
    environment.report_ignored_options(
        fraction_is_honoured=chosen.mode == "treering",
        still_ours=lambda: _backend is not None and _backend.mode != "watch",
    )
    environment.report_nccl()


def _announce(chosen: Backend) -> None:
    global _started
    _started = True
    diagnosis.attach(chosen)
    if settings.current().trace is not None:
        from treering.replay import recording

        recording.start(chosen)


def _fell_back(cause: str) -> None:
    """The shim calls this from the first allocation, having handed over to PyTorch's allocator."""
    global _backend
    assert _backend is not None
    reason = _no_vmm(cause)
    print_notice(f"{reason}, so PyTorch's allocator runs and treering only watches it")
    name = "expandable" if environment.uses_expandable_segments() else "native"
    _backend = Backend("watch", name, reason, shim=_backend.shim)
    _announce(_backend)
