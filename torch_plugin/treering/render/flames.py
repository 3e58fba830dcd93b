"""The peak as a tree for a flame graph: category, then module path, then operation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from treering.diagnosis.wording.peak import category_name
from treering.reports.peak import CATEGORIES, Part

_DEEPEST_PATH = 8
_NARROWEST_SHARE = 0.002
# More numbered siblings than this are a stack of like layers, and are drawn as one.
_MOST_NUMBERED_APART = 3


@dataclass
class Frame:
    """Its children, largest first, add up to no more than it."""

    name: str
    size_bytes: int
    category: str
    children: list["Frame"] = field(default_factory=list)


_Branch = tuple[list[str], str | None, int]
"""What is left of a module's path, an operation, and bytes."""


def _children(branches: Sequence[_Branch], category: str, least_bytes: float) -> list[Frame]:
    numbers = sorted({int(path[0]) for path, _, _ in branches if path and _is_number(path[0])})
    by_name: dict[str, list[_Branch]] = {}
    by_operation: dict[str, int] = {}
    for path, operation, size_bytes in branches:
        if path:
            is_merged = _is_number(path[0]) and len(numbers) > _MOST_NUMBERED_APART
            name = f"{numbers[0]}\N{EN DASH}{numbers[-1]}" if is_merged else path[0]
            by_name.setdefault(name, []).append((path[1:], operation, size_bytes))
        elif operation:
            by_operation[operation] = by_operation.get(operation, 0) + size_bytes
    frames = [Frame(name, size_bytes, category) for name, size_bytes in by_operation.items()]
    frames += (_frame(name, rest, category, least_bytes) for name, rest in by_name.items())
    return _largest_first(frames, least_bytes)


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdecimal() and len(name) < 10


def _frame(name: str, branches: Sequence[_Branch], category: str, least_bytes: float) -> Frame:
    """A module whose memory is all in one child shares a frame with it."""
    children = _children(branches, category, least_bytes)
    size_bytes = sum(size_bytes for _, _, size_bytes in branches)
    if all(path for path, _, _ in branches) and [c.size_bytes for c in children] == [size_bytes]:
        return Frame(f"{name}.{children[0].name}", size_bytes, category, children[0].children)
    return Frame(name, size_bytes, category, children)


def _largest_first(frames: list[Frame], least_bytes: float) -> list[Frame]:
    wide = (frame for frame in frames if frame.size_bytes > least_bytes)
    return sorted(wide, key=lambda frame: -frame.size_bytes)


def tree(parts: Sequence[Part]) -> Frame:
    """Without what would be too narrow to see."""
    branches: dict[str, list[_Branch]] = {}
    for part in parts:
        path = part["module"].split(".", _DEEPEST_PATH) if part["module"] else []
        category = part["category"] if part["category"] in CATEGORIES else "other"
        branches.setdefault(category, []).append((path, part["operation"], max(0, part["bytes"])))
    sizes = {name: sum(size for _, _, size in each) for name, each in branches.items()}
    least_bytes = sum(sizes.values()) * _NARROWEST_SHARE
    frames = [
        Frame(category_name(name), sizes[name], name, _children(each, name, least_bytes))
        for name, each in branches.items()
    ]
    return Frame("the peak", sum(sizes.values()), "all", _largest_first(frames, least_bytes))
