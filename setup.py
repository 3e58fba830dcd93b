"""Builds the C parts with CMake, into the package. Everything else is in pyproject.toml.

Nothing here links to Python or PyTorch, so one wheel serves every version of both. The C++ shim
ships as source, in treering/csrc, and is compiled against the user's PyTorch on first use.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
# The GPU check runs the stress harness, which must not tie the wheel to this machine's jemalloc.
WITH_HARNESS = "-DTREERING_BUILD_STRESS=ON", "-DJEMALLOC_LIBRARY=OFF"


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class BuildWithCMake(build_ext):
    def run(self) -> None:
        if os.environ.get("_TREERING_SKIP_CMAKE"):
            return
        if self.editable_mode:
            package = ROOT / "torch_plugin" / "treering"
        else:
            package = Path(self.build_lib, "treering").resolve()
            shutil.rmtree(package / "csrc", ignore_errors=True)
            shutil.copytree(ROOT / "torch_plugin" / "csrc", package / "csrc")
        # A new tree each time: a cached one would remember an earlier build's environment.
        with tempfile.TemporaryDirectory() as tree:
            python = f"-DPython3_EXECUTABLE={sys.executable}"
            self.cmake("-S", ROOT, "-B", tree, python, *WITH_HARNESS)
            self.cmake("--build", tree, "--parallel", os.cpu_count() or 1)
            self.cmake("--install", tree, "--strip", "--component", "python", "--prefix", package)

    def cmake(self, *arguments: object) -> None:
        # An environment that is not activated has its programs beside its Python.
        program = shutil.which("cmake") or Path(sys.executable).with_name("cmake")
        self.spawn([str(word) for word in (program, *arguments)])


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython},
)
