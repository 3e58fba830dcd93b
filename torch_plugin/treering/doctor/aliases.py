"""Tests what stitching relies on, with PyTorch's own kernels: one page mapped at two addresses.

It calls the driver itself, so that the result does not depend on where the allocator puts blocks.
"""

import contextlib
import ctypes
from collections.abc import Iterator

import torch

from treering.doctor.driver import MemoryDriver
from treering.plugin.torch_private.tensors import storage_at

_ROUNDS = 50
_BLOCK_WORDS = 512 // 4


@contextlib.contextmanager
def _one_page_twice(library: ctypes.CDLL) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    torch.cuda.synchronize()  # makes the device's context current
    device = torch.device("cuda", torch.cuda.current_device())
    driver = MemoryDriver(library, device.index)
    page_bytes = driver.granularity_bytes()
    with contextlib.ExitStack() as undo:
        handle = driver.create(page_bytes)
        undo.callback(driver.bind("cuMemRelease", handle))

        def view() -> torch.Tensor:
            address = driver.reserve(page_bytes)
            undo.callback(driver.bind("cuMemAddressFree", address, page_bytes))
            driver.map(address, page_bytes, handle)
            undo.callback(driver.bind("cuMemUnmap", address, page_bytes))
            driver.grant(address, page_bytes)
            # The public way, __cuda_array_interface__, needs NumPy, which PyTorch does not.
            storage = storage_at(address, device, page_bytes)
            return torch.empty(0, dtype=torch.int32, device=device).set_(storage)

        views = view(), view()
        undo.callback(torch.cuda.synchronize)
        yield views


def _holds(tensor: torch.Tensor, expected: torch.Tensor) -> bool:
    return torch.equal(tensor.cpu(), expected)


def in_turn(driver: ctypes.CDLL, *, kernels: bool) -> bool:
    """Whether what is written through one address is then read through the other."""
    with _one_page_twice(driver) as (first, second):
        pattern = torch.arange(len(first), dtype=torch.int32)
        first.copy_(pattern)
        if not _holds(second, pattern):
            return False
        if not kernels:
            return True
        for _ in range(_ROUNDS):
            first.add_(1)
            second.add_(2)
        return _holds(first, pattern + 3 * _ROUNDS)


def at_once(driver: ctypes.CDLL) -> bool:
    """Whether one kernel can use neighbouring blocks of a page, each through its own address."""
    with _one_page_twice(driver) as (first, second):
        first.copy_(torch.zeros(len(first), dtype=torch.int32))
        even = first.view(-1, 2, _BLOCK_WORDS)[:, 0]
        odd = second.view(-1, 2, _BLOCK_WORDS)[:, 1]
        for _ in range(_ROUNDS):
            torch.add(even, 1, out=odd)
            torch.add(odd, 1, out=even)
        pair = torch.tensor([2 * _ROUNDS, 2 * _ROUNDS - 1], dtype=torch.int32)
        expected = pair.repeat_interleave(_BLOCK_WORDS).repeat(len(even))
        return _holds(first, expected) and _holds(second, expected)
