"""Finds what compiling the shim takes: a compiler, and the headers of Python, PyTorch and CUDA.

A CUDA toolkit is not needed. NVIDIA's runtime wheel has every header but those under crt/, and
Triton, which PyTorch also installs, ships these.
"""

import importlib.util
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import torch

from treering import core
from treering.errors import TreeringError

_PACKAGE = Path(__file__).resolve().parent.parent
_TORCH = Path(torch.__file__).resolve().parent
_ALLOCATOR_HEADERS = ("c10/cuda/CUDACachingAllocator.h", "c10/core/CachingDeviceAllocator.h")
# What csrc/torch_versions.h needs to know, and the text in those headers that shows it.
_FEATURES = {
    "BLOCK_ANNOTATIONS": r"annotateMemory\(",
    "CAPTURE_MARKS": r"markCaptureBegin\(",
    "CONTEXT_LOOKUP": r"getContextForPointer\(",
    "FIXED_ADDRESSES": r"allocateWithAddress\(",
    "METADATA_QUERY": r"supportsUserMetadata\(",
    "NO_SPLIT": r"setNoSplit\(",
    "OPTIONAL_TRACES": r"bool include_traces",
    "POOL_STATISTICS": r"reserved_bytes_by_private_pools",
    "REGISTRATION_ORDER": r"registration_counter",
    "REJECTION_OBSERVERS": r"attachOomRejectionObserver\(",
    "SEGMENT_SIZES": r"getExpandableSegmentSizes\(",
    "SHARED_POOL_SOURCE": r"createOrIncrefPool\([^)]*shared_ptr",
    "SKIP_ACTIONS": r"skip_actions",
    "USER_METADATA": r"setUserMetadata\(",
    "USE_ON_OOM_SWITCH": r"setUseOnOOM\([^)]*bool",
}


class ShimUnavailable(TreeringError):
    """The shim cannot be built or loaded here."""


def _shipped(name: str, in_checkout: Path) -> Path:
    return in_checkout if (_PACKAGE.parent.parent / "setup.py").is_file() else _PACKAGE / name


SOURCES = _shipped("csrc", _PACKAGE.parent / "csrc")
HEADERS = _shipped("include", _PACKAGE.parent.parent / "include")


def compiler() -> list[str]:
    """The command for the C++ compiler: $CXX, or the first usual one on the path."""
    if chosen := os.environ.get("CXX", "").strip():
        try:
            name, *arguments = shlex.split(chosen)
        except ValueError:
            name, arguments = chosen, []
        if found := shutil.which(name):
            return [found, *arguments]
        raise ShimUnavailable(f"CXX names {name}, which was not found. Correct or unset it")
    for name in ("c++", "g++", "clang++"):
        if found := shutil.which(name):
            return [found]
    raise ShimUnavailable(
        "there is no C++ compiler. Install g++, or run `treering build` where there is one and "
        "set TREERING_CACHE_DIR to its cache"
    )


def _package_directories(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(path) for path in spec.submodule_search_locations or ()] if spec else []


def _cuda_candidates(major: str) -> Iterator[Path]:
    for nvidia in (_TORCH.parent / "nvidia", *_package_directories("nvidia")):
        for wheel in (f"cu{major}", "cuda_runtime", "cuda_nvcc"):
            yield nvidia / wheel / "include"
    yield from Path(sys.prefix).glob("targets/*/include")  # conda
    for toolkit in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if toolkit:
            yield Path(toolkit, "include")
    for triton in (_TORCH.parent / "triton", *_package_directories("triton")):
        yield triton / "backends" / "nvidia" / "include"


def _has_runtime(directory: Path, major: str) -> bool:
    header = directory / "cuda_runtime_api.h"
    return header.is_file() and bool(
        re.search(rf"#define CUDART_VERSION\s+{major}\d\d\d\b", header.read_text("latin-1"))
    )


def _cuda_flags() -> list[str]:
    major = str(torch.version.cuda).partition(".")[0]
    candidates = list(_cuda_candidates(major))
    runtime = next((path for path in candidates if _has_runtime(path, major)), None)
    crt = next((path for path in candidates if (path / "crt/host_defines.h").is_file()), None)
    if runtime is None or crt is None:
        wheels = (
            "nvidia-cuda-runtime-cu12 nvidia-cuda-nvcc-cu12"
            if major == "12"
            else f"'nvidia-cuda-runtime=={major}.*' 'nvidia-cuda-crt=={major}.*'"
        )
        raise ShimUnavailable(
            f"the headers of CUDA {major} were not found. Run `pip install {wheels}`, or set "
            "CUDA_HOME to a toolkit"
        )
    return ["-isystem", str(runtime), "-idirafter", str(crt)]


def _python_headers() -> str:
    directory = sysconfig.get_path("include")
    if not Path(directory, "Python.h").is_file():
        raise ShimUnavailable(
            f"Python.h is not in {directory}. Install python{sysconfig.get_python_version()}-dev "
            "(python3-devel on Red Hat)"
        )
    return directory


def _feature_flags() -> list[str]:
    try:
        text = "".join(
            (_TORCH / "include" / name).read_text("utf-8") for name in _ALLOCATOR_HEADERS
        )
    except OSError as error:
        raise ShimUnavailable(
            f"this PyTorch lacks its C++ header {error.filename}. Install a complete PyTorch, "
            "2.8 or later"
        ) from None
    return [f"-DTORCH_HAS_{name}" for name, sign in _FEATURES.items() if re.search(sign, text)]


def compile_flags() -> list[str]:
    """For C++ that includes the headers of PyTorch, Python or treering."""
    return [
        "-std=c++20" if torch.__version__ > "2.11.99" else "-std=c++17",
        "-O2",
        "-DNDEBUG",
        "-fPIC",
        "-fno-plt",
        "-fvisibility=hidden",
        "-pthread",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *_feature_flags(),
        f"-I{SOURCES}",
        f"-I{HEADERS}",
        *("-isystem", str(_TORCH / "include")),
        *("-isystem", _python_headers()),
        *_cuda_flags(),
    ]


def link_flags() -> list[str]:
    """For a library that is loaded after PyTorch and the core, and so needs no search path."""
    return [
        "-shared",
        "-pthread",
        "-Wl,--as-needed",
        f"-L{_TORCH / 'lib'}",
        *("-lc10", "-lc10_cuda", "-ltorch_cuda"),
        f"-L{core.LIBRARY_DIRECTORY}",
        "-ltreering",
    ]
