"""Reads a function's loops from its bytecode: what they cover and do with a variable."""

import dis
import functools
import itertools
import re
import sys
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")
_MOST_REMEMBERED = 1024
_VARIABLE_SCOPES = ("_FAST", "_NAME", "_DEREF", "_GLOBAL")
_HANDLER_STARTS = ("PUSH_EXC_INFO", "CLEANUP_THROW")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def _remembered(function: Callable[[CodeType], _T]) -> Callable[[CodeType], _T]:
    """By identity: generated code can have constants that must not, or cannot, be hashed."""
    known: dict[int, tuple[CodeType, _T]] = {}

    @functools.wraps(function)
    def remembering(code: CodeType) -> _T:
        if id(code) not in known:
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            known[id(code)] = code, function(code)
        return known[id(code)][1]

    return remembering


@_remembered
def loop_ranges(code: CodeType) -> tuple[range, ...]:
    """The offsets that each loop covers, outer loops first."""
    instructions = list(dis.get_instructions(code))
    ends: dict[int, int] = {}
    # From Python 3.12, exception handlers lie after all other code, and jump back when done.
    handlers = (each.offset for each in instructions if each.opname in _HANDLER_STARTS)
    handlers_start = next(handlers, -1) if sys.version_info >= (3, 12) else -1
    for instruction in instructions:
        here, target = instruction.offset, instruction.argval
        if instruction.opname == "FOR_ITER":
            ends[here] = target
        elif instruction.opcode in _JUMPS and target <= here and not target < handlers_start < here:
            ends[target] = max(ends.get(target, 0), here)
    loops: list[range] = []
    for start, end in sorted(ends.items()):
        # One `while` or `for` can have two heads, a few instructions apart.
        if loops and start < loops[-1].stop <= end:
            loops[-1] = range(loops[-1].start, end)
        else:
            loops.append(range(start, end))
    return tuple(loops)


class _Use(NamedTuple):
    """A mention of a variable."""

    depth: int
    """In loops."""
    line: int
    stores: bool
    appends: bool


@_remembered
def _uses_in_loops(code: CodeType) -> dict[str, list[_Use]]:
    uses: dict[str, list[_Use]] = {}
    line, starts = code.co_firstlineno, dict(dis.findlinestarts(code))
    loops = loop_ranges(code)
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        line = starts.get(instruction.offset) or line
        depth = sum(instruction.offset in loop for loop in loops)
        if depth and any(scope in instruction.opname for scope in _VARIABLE_SCOPES):
            # From Python 3.13 one instruction can do two things, as STORE_FAST_LOAD_FAST does.
            names = (
                instruction.argval if type(instruction.argval) is tuple else [instruction.argval]
            )
            actions = re.findall("LOAD|STORE", instruction.opname)
            appends = following.argval in ("append", "extend")
            for name, action in zip(names, actions, strict=False):
                uses.setdefault(name, []).append(_Use(depth, line, action == "STORE", appends))
    return uses


def line_that_updates(code: CodeType, name: str) -> int | None:
    """The line in a loop that most likely adds to the variable: the deepest, then the last."""
    updates = [use for use in _uses_in_loops(code).get(name, ()) if use.stores or use.appends]
    return max(updates).line if updates else None


def is_overwritten(code: CodeType, name: str) -> bool:
    """Whether the deepest loop that mentions the variable assigns to it before reading it."""
    uses = _uses_in_loops(code).get(name)
    return bool(uses and max(uses, key=lambda use: use.depth).stores)
