"""Puts treering, or a watch on PyTorch's own allocator, into PyTorch.

Nothing here starts CUDA: the script may yet choose its devices, or fork. So the work has two
halves: selection.py chooses the allocator, and running.py does the rest once PyTorch starts CUDA.
"""

import ctypes
import threading

import torch

from treering import diagnosis, machine
from treering.errors import TreeringError
from treering.plugin import environment, processes, running, selection, stock
from treering.plugin.running import backend
from treering.plugin.selection import Backend

__all__ = ["Backend", "allocator", "backend", "install", "legacy_ipc_pool"]

_lock = threading.RLock()  # guards the choice against two threads that install at once
_choice: selection.Choice | None = None


def install() -> None:
    """Applies the current settings. May be called again, with others until CUDA starts."""
    global _choice
    with _lock:
        choice = selection.current_choice()
        if choice == _choice and (_cuda_has_started() or not running.displaced()):
            return
        if _cuda_has_started():
            raise _too_late()
        _require_driver()
        if choice.allocator == "treering":
            environment.drop_refused_options()
        try:
            chosen = running.choose(choice)
        except RuntimeError as error:
            # Pinning memory starts PyTorch's allocator without Python's knowing.
            if "already initialized allocator" in str(error):
                raise _too_late() from None
            raise
        first, _choice = _choice is None, choice
        if first:
            processes.pass_on_to_children()
            environment.follow_script_options(running.on_script_options)
            _explain_failed_start()
            diagnosis.start(chosen.shim)
            torch.cuda._lazy_call(running.on_cuda_start)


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
