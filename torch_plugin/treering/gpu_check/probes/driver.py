"""The doctor's driver, with the context, streams and copies that the probes need."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int

from treering.base import core, machine
from treering.doctor.driver import MemoryDriver, Properties
from treering.gpu_check.outcomes import NotRun, Skipped

MIB = 1 << 20
NOT_READY = 600
POSIX_DESCRIPTOR = 1
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
NO_ACCESS, READ_ONLY, READ_WRITE = 0, 1, 3
_NON_BLOCKING = 1
_ON_DEVICE = 1
_DEFINED_FLAGS = 0xFFFF_FFFF  # of allocFlags, whose other half is reserved
_CONTEXT_AND_DESKTOP_BYTES = 1536 * MIB


def lack_of_memory(free_bytes: int, total_bytes: int) -> Exception:
    """Takes what was free before the check allocated. A busy GPU could have run it."""
    if total_bytes - free_bytes > _CONTEXT_AND_DESKTOP_BYTES:
        return NotRun("another program holds too much of the GPU's memory")
    return Skipped("needs a GPU with more memory")


class Driver(MemoryDriver):
    """Device 0, with its primary context current on the thread that makes this."""

    def __init__(self) -> None:
        super().__init__(machine.load_driver(), device=0)
        self.context = self.result("cuDevicePrimaryCtxRetain", self.device)
        self.call("cuCtxSetCurrent", self.context)
        self.page_bytes = self.granularity_bytes()

    def bind(self, name: str, *arguments: object) -> Callable[[], int]:
        if not hasattr(self.library, name):
            raise Skipped(f"needs a driver that has {name}")
        return super().bind(name, *arguments)

    def attribute(self, attribute: int) -> int:
        return self.result("cuDeviceGetAttribute", attribute, self.device)

    def capability(self) -> int:
        """As in sm_90."""
        return 10 * self.attribute(CAPABILITY_MAJOR) + self.attribute(CAPABILITY_MINOR)

    def free_bytes(self) -> int:
        return self.result("cuMemGetInfo_v2", byref(ctypes.c_size_t()))

    def total_bytes(self) -> int:
        return self.result("cuDeviceTotalMem_v2", self.device)

    def treerings_properties(self) -> dict[str, int]:
        """The keywords of `create` for a page like treering's, read from one that it made."""
        allocator, found = core.Allocator.create(), Properties()
        handle = self.result("cuMemRetainAllocationHandle", allocator.alloc(self.device, 4 * MIB))
        self.call("cuMemGetAllocationPropertiesFromHandle", byref(found), handle)
        self.call("cuMemRelease", handle)
        allocator.destroy()
        return {"handle_types": found.handle_types, "flags": found.flags & _DEFINED_FLAGS}

    def access_to(self, address: int) -> int:
        return self.result("cuMemGetAccess", self.access(), address)

    def guarded_page(self) -> int:
        """One of treering's pages, and right after it the same page again, only for reading."""
        page = self.page_bytes
        handle, address = self.create(page, **self.treerings_properties()), self.reserve(2 * page)
        self.map(address, page, handle)
        self.grant(address, page)
        self.map(address + page, page, handle)
        only_reading = (c_int * 3)(_ON_DEVICE, self.device, READ_ONLY)
        self.call("cuMemSetAccess", address + page, page, only_reading, 1)
        return address

    def view(self, handle: int, size_bytes: int) -> int:
        """Maps a handle at a new address, ready for use."""
        address = self.reserve(size_bytes)
        self.map(address, size_bytes, handle)
        self.grant(address, size_bytes)
        return address

    def stream(self) -> int:
        return self.result("cuStreamCreate", _NON_BLOCKING)

    def record(self, stream: int) -> int:
        event = self.result("cuEventCreate", 0)
        self.call("cuEventRecord", event, stream)
        return event

    def elapsed_ms(self, start: int, end: int) -> float:
        name, milliseconds = "cuEventElapsedTime_v2", ctypes.c_float()
        if not hasattr(self.library, name):  # before CUDA 12.8
            name = name.removesuffix("_v2")
        self.call("cuEventSynchronize", end)
        self.call(name, byref(milliseconds), start, end)
        return milliseconds.value

    def write(self, address: int, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data, len(data))
        self.call("cuCtxSynchronize")

    def read(self, address: int, size_bytes: int) -> bytes:
        buffer = ctypes.create_string_buffer(size_bytes)
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", buffer, address, size_bytes)
        return buffer.raw
