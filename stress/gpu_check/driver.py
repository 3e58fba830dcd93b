"""The CUDA driver through ctypes, for probes that must see its answers with nothing in between."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

MIB = 1 << 20
NOT_READY = 600
VMM_SUPPORTED = 102
POSIX_DESCRIPTOR = 1
_PINNED = _DEVICE = _NON_BLOCKING = 1
_READ_WRITE = 3


class Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("win32_metadata", c_void_p),
        ("compression", ctypes.c_ubyte),
        ("rdma_capable", ctypes.c_ubyte),
        ("reserved", ctypes.c_ubyte * 6),
    )


class DriverError(Exception):
    def __init__(self, call: str, error_name: str) -> None:
        super().__init__(f"{call} returned {error_name}")
        self.error_name = error_name


class Driver:
    """Device 0, with its primary context current on the thread that makes this."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.context = self.result("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxSetCurrent", self.context)
        self.page_bytes = self.result("cuMemGetAllocationGranularity", self.properties(), 0)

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

    def attribute(self, attribute: int) -> int:
        return self.result("cuDeviceGetAttribute", attribute, 0)

    def capability(self) -> int:
        """As in sm_90."""
        return 10 * self.attribute(75) + self.attribute(76)

    @staticmethod
    def properties(**fields: int) -> object:
        return byref(Properties(type=_PINNED, location_type=_DEVICE, **fields))

    @staticmethod
    def access(device: int = 0) -> object:
        """A CUmemAccessDesc, which also starts with its CUmemLocation."""
        return (c_int * 3)(_DEVICE, device, _READ_WRITE)

    def create(self, size_bytes: int, **fields: int) -> int:
        return self.result("cuMemCreate", size_bytes, self.properties(**fields), 0)

    def reserve(self, size_bytes: int) -> int:
        return self.result("cuMemAddressReserve", size_bytes, 0, 0, 0)

    def map(self, address: int, size_bytes: int, handle: int) -> None:
        self.call("cuMemMap", address, size_bytes, 0, handle, 0)

    def grant(self, address: int, size_bytes: int) -> None:
        self.call("cuMemSetAccess", address, size_bytes, self.access(), 1)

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

    def write(self, address: int, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data, len(data))
        self.call("cuCtxSynchronize")

    def read(self, address: int, size_bytes: int) -> bytes:
        buffer = ctypes.create_string_buffer(size_bytes)
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", buffer, address, size_bytes)
        return buffer.raw
