"""The shim is compiled in two units, so no include path can keep its layers apart. This does."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2] / "torch_plugin"
LAYERS = [
    {"base"},
    {"pools", "operations"},
    {"observing"},
    {"requests"},
    {"graphs", "sharing"},
    {"interface"},
    {"diagnosis"},
    {"python"},
]
SOURCES = {path: path.read_text() for path in (ROOT / "csrc").rglob("*.*")}


def test_a_file_includes_only_its_own_folder_and_those_below():
    level = {folder: number for number, layer in enumerate(LAYERS) for folder in layer}
    upward = [
        f"{path.name} includes {name}"
        for path, text in SOURCES.items()
        for name in map(Path, re.findall(r'#include "(.*)"', text))
        if name.parts[0] != (folder := path.relative_to(ROOT).parts[1])
        and level[name.parts[0]] >= level[folder]
    ]
    assert upward == []


def test_the_stubs_name_what_the_module_defines():
    bound = {name for text in SOURCES.values() for name in re.findall(r'\.def\(\s*"(\w+)"', text)}
    stubs = ast.parse((ROOT / "treering" / "plugin" / "shim.pyi").read_text())
    typed = {node.name for node in ast.walk(stubs) if isinstance(node, ast.FunctionDef)}
    assert typed - {"__init__"} == bound
