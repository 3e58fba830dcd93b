"""Compiles kernels.cu with nvcc, and launches its kernels through the driver."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from ctypes import byref, c_uint, c_uint64, c_void_p
from pathlib import Path

from driver import Driver
from outcomes import Failed, Skipped

DEPENDENT_LAUNCH_CAPABILITY = 90
_MULTIPROCESSOR_COUNT = 16
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_BLOCK_THREADS = 256


class _LaunchAttribute(ctypes.Structure):
    """CUlaunchAttribute."""

    _fields_ = (("id", c_uint64), ("value", c_uint64 * 8))


class _LaunchConfig(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(_LaunchAttribute)),
        ("attribute_count", c_uint),
    )


def compile_for(capability: int) -> bytes:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
    if nvcc is None:
        raise Skipped("needs nvcc")
    with tempfile.TemporaryDirectory() as directory:
        source, image = Path(__file__).with_name("kernels.cu"), Path(directory, "kernels.cubin")
        command = [nvcc, "-cubin", f"-arch=sm_{capability}", "-o", str(image), str(source)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise Failed(f"nvcc failed:\n{done.stderr}")
        return image.read_bytes()


class Kernels:
    def __init__(self, cuda: Driver, capability: int) -> None:
        self.cuda = cuda
        self.module = cuda.result("cuModuleLoadData", compile_for(capability))
        self.multiprocessors = cuda.attribute(_MULTIPROCESSOR_COUNT)
        self.stream = cuda.stream()

    def launch(self, name: str, *arguments: int, blocks: int = 0, overlap: bool = False) -> None:
        """With `overlap`, the kernel may start before the one ahead of it has ended."""
        function = self.cuda.result("cuModuleGetFunction", self.module, name.encode())
        attribute = _LaunchAttribute(_PROGRAMMATIC_STREAM_SERIALIZATION, (c_uint64 * 8)(1))
        config = _LaunchConfig(
            grid=(c_uint * 3)(blocks or 8 * self.multiprocessors, 1, 1),
            block=(c_uint * 3)(_BLOCK_THREADS, 1, 1),
            stream=self.stream,
            attributes=ctypes.pointer(attribute),
            attribute_count=overlap,
        )
        values = [c_uint64(argument) for argument in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        self.cuda.call("cuLaunchKernelEx", byref(config), function, pointers, None)
