"""Compiles CUDA source with NVRTC, which comes with PyTorch, so that no toolkit is needed."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

from treering.base import machine
from treering.gpu_check.outcomes import NotRun


def _directories(major: str) -> Iterator[Path]:
    wheels = importlib.util.find_spec("nvidia")
    for root in (wheels.submodule_search_locations if wheels else None) or ():
        yield from (Path(root, wheel, "lib") for wheel in (f"cu{major}", "cuda_nvrtc"))
    yield Path(sys.prefix, "lib")  # conda
    yield Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")


@functools.cache
def _library() -> ctypes.CDLL:
    major = machine.require_cuda_pytorch().cuda_version.partition(".")[0]
    name = f"libnvrtc.so.{major}"
    for directory in _directories(major):
        if (directory / name).is_file():
            # NVRTC opens this by its bare name, and does not look beside itself.
            for builtins in directory.glob(f"libnvrtc-builtins.so.{major}.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(directory / name))
    with contextlib.suppress(OSError):
        return ctypes.CDLL(name)
    raise NotRun(f"{name} was not found: add its directory to LD_LIBRARY_PATH")


def _fetch(program: c_void_p, what: str) -> bytes:
    size_bytes = c_size_t()
    _library()[f"nvrtcGet{what}Size"](program, byref(size_bytes))
    buffer = ctypes.create_string_buffer(size_bytes.value)
    _library()[f"nvrtcGet{what}"](program, buffer)
    return buffer.raw


def compile_cubin(source: Path, capability: int) -> bytes:
    nvrtc, program = _library(), c_void_p()
    text, name = source.read_bytes(), source.name.encode()
    if status := nvrtc.nvrtcCreateProgram(byref(program), text, name, 0, None, None):
        raise NotRun(f"NVRTC does not start (error {status})")
    try:
        options = (c_char_p * 1)(b"--gpu-architecture=sm_%d" % capability)
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise NotRun(f"NVRTC cannot compile {source.name} for sm_{capability}:\n{log}")
        return _fetch(program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
