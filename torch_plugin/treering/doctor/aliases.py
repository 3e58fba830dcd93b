"""Tests what stitching relies on, with PyTorch's own kernels: one page mapped at two addresses.

It calls the driver itself, so that the result does not depend on where the allocator puts blocks.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import torch

from treering.errors import TreeringError

_PINNED = _DEVICE = 1
_READ_WRITE = 3
_ROUNDS = 50
_BLOCK_WORDS = 512 // 4


class _Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


@contextlib.contextmanager
def _one_page_twice(driver: ctypes.CDLL) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise TreeringError(f"{name} failed with CUDA error {status}")

    torch.cuda.synchronize()  # makes the device's context current
    device = torch.cuda.current_device()
    properties = _Properties(type=_PINNED, location_type=_DEVICE, device=device)
    access = (c_int * 3)(_DEVICE, device, _READ_WRITE)
    page, handle, zero = c_size_t(), c_uint64(), c_uint64(0)
    call("cuMemGetAllocationGranularity", byref(page), byref(properties), 0)
    with contextlib.ExitStack() as undo:
        call("cuMemCreate", byref(handle), page, byref(properties), zero)
        undo.callback(driver.cuMemRelease, handle)

        def view() -> torch.Tensor:
            address = c_uint64()
            call("cuMemAddressReserve", byref(address), page, zero, zero, zero)
            undo.callback(driver.cuMemAddressFree, address, page)
            call("cuMemMap", address, page, zero, handle, zero)
            undo.callback(driver.cuMemUnmap, address, page)
            call("cuMemSetAccess", address, page, access, c_size_t(1))
            interface = {
                "shape": (page.value // 4,),
                "typestr": "<i4",
                "data": (address.value, False),
                "version": 2,
            }
            return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))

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
