"""The driver's virtual memory calls through ctypes, for checks that need nothing in between."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

from treering.base.errors import TreeringError

_PINNED = _DEVICE = 1
_READ_WRITE = 3


class Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


class DriverError(TreeringError):
    def __init__(self, call: str, error_name: str) -> None:
        super().__init__(f"{call} returned {error_name}")
        self.call = call
        self.error_name = error_name


class MemoryDriver:
    """One device of a loaded driver. The caller makes its context current."""

    def __init__(self, library: ctypes.CDLL, device: int) -> None:
        self.library = library
        self.device = device

    def bind(self, name: str, *arguments: object) -> Callable[[], int]:
        """The call, ready to make. Every integer travels in 64 bits, whatever its C type."""
        function = getattr(self.library, name)
        converted = [c_uint64(value) if isinstance(value, int) else value for value in arguments]
        return lambda: int(function(*converted))

    def check(self, name: str, status: int) -> None:
        if status:
            text = c_char_p()
            self.library.cuGetErrorName(status, byref(text))
            raise DriverError(name, (text.value or b"error %d" % status).decode())

    def call(self, name: str, *arguments: object) -> None:
        self.check(name, self.bind(name, *arguments)())

    def result(self, name: str, *arguments: object) -> int:
        """Calls a function whose first parameter receives an integer or a handle."""
        value = c_uint64()
        self.call(name, byref(value), *arguments)
        return value.value

    def properties(self, **fields: int) -> object:
        return byref(Properties(type=_PINNED, location_type=_DEVICE, device=self.device, **fields))

    def access(self) -> object:
        """A CUmemAccessDesc, which also starts with its CUmemLocation."""
        return (c_int * 3)(_DEVICE, self.device, _READ_WRITE)

    def granularity_bytes(self) -> int:
        return self.result("cuMemGetAllocationGranularity", self.properties(), 0)

    def create(self, size_bytes: int, **fields: int) -> int:
        return self.result("cuMemCreate", size_bytes, self.properties(**fields), 0)

    def reserve(self, size_bytes: int) -> int:
        return self.result("cuMemAddressReserve", size_bytes, 0, 0, 0)

    def map(self, address: int, size_bytes: int, handle: int) -> None:
        self.call("cuMemMap", address, size_bytes, 0, handle, 0)

    def grant(self, address: int, size_bytes: int) -> None:
        self.call("cuMemSetAccess", address, size_bytes, self.access(), 1)
