"""Prints the compilation database of a CMake tree, with the C++ that CMake does not build."""

import json
import sys
from pathlib import Path

from treering.plugin import toolchain

ROOT = Path(__file__).resolve().parents[1]

entries = json.loads(Path(sys.argv[1], "compile_commands.json").read_text())
command = [*toolchain.compiler(), *toolchain.compile_flags(), "-c"]
entries += (
    {"directory": str(ROOT), "file": str(source), "arguments": [*command, str(source)]}
    for source in sorted(ROOT.glob("torch_plugin/**/*.cpp"))
)
json.dump(entries, sys.stdout, indent=1)
