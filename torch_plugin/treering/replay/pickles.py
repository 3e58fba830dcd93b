"""Loads a pickle of plain data, and no other: it runs no code and cannot exhaust the machine.

The C screen (trace/pickle_screen.h) reads the whole file before the unpickler sees any of it.
"""

import ctypes
import enum
import os
import pickle
import re
from typing import NoReturn

from treering.base.units import format_size
from treering.replay import native
from treering.replay.history import RECORD_SNAPSHOT, Unreadable
from treering.replay.source import BLOCK_BYTES, Source

MAX_DEPTH = 64
MAX_VALUE_BYTES = 16 << 20
MAX_MEMORY_BYTES = 16 << 30

# Protocols 2 and up announce themselves. The older ones begin with a container or a global.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]p\d|[}\]]q|\(?[ci][\w.]+\n[\w.]+\n[(p)q]")
_NOT_A_SNAPSHOT = f"to record a memory snapshot, {RECORD_SNAPSHOT}"


class _Verdict(enum.IntEnum):
    """treering_pickle_verdict."""

    WANTS_MORE = 0
    SAFE = 1
    MALFORMED = 2
    HAS_GLOBAL = 3
    NOT_PLAIN = 4
    TOO_DEEP = 5
    VALUE_TOO_LONG = 6
    TOO_LARGE = 7


_PROBLEMS = {
    _Verdict.WANTS_MORE: "the pickle is truncated",
    _Verdict.MALFORMED: "the pickle is damaged",
    _Verdict.HAS_GLOBAL: "the pickle refers to a global (a class or function), which could run "
    "code and which no snapshot has, so it was refused unread",
    _Verdict.NOT_PLAIN: "the pickle holds sets, buffers or keys that no snapshot has",
    _Verdict.TOO_DEEP: f"the pickle is nested beyond the limit of {MAX_DEPTH} levels",
    _Verdict.VALUE_TOO_LONG: f"the pickle has a value beyond the limit of "
    f"{format_size(MAX_VALUE_BYTES)}",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """Still refuses if the file has changed since it was screened."""
        raise Unreadable(_PROBLEMS[_Verdict.HAS_GLOBAL], _NOT_A_SNAPSHOT)


def recognises(head: bytes) -> bool:
    return _PICKLE.match(head) is not None


def _memory_limit_bytes() -> int:
    return min(MAX_MEMORY_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def _screen(source: Source) -> tuple[_Verdict, int, bool]:
    """Returns the verdict, the offset at which it fell, and whether data follows a safe pickle."""
    library = native.library()
    screen = library.treering_pickle_screen_create(
        MAX_DEPTH, MAX_VALUE_BYTES, _memory_limit_bytes()
    )
    if not screen:
        raise MemoryError
    file = source.open("Checking")
    verdict, offset, held, used = _Verdict.WANTS_MORE, 0, b"", ctypes.c_size_t()
    try:
        while verdict == _Verdict.WANTS_MORE and (block := file.read(BLOCK_BYTES)):
            held += block
            verdict = _Verdict(library.treering_pickle_screen_feed(screen, held, len(held), used))
            held, offset = held[used.value :], offset + used.value
    finally:
        library.treering_pickle_screen_destroy(screen)
    # Reading on is also what makes gzip compare its checksum.
    has_more = verdict == _Verdict.SAFE and bool(held[1:] + file.read(1))
    return verdict, offset, has_more


def load(source: Source) -> tuple[object, bool]:
    """Returns the value, and whether the file goes on after it."""
    verdict, offset, has_more = _screen(source)
    if verdict == _Verdict.TOO_LARGE:
        raise Unreadable(
            f"loading the pickle would pass the limit of {format_size(_memory_limit_bytes())} of "
            "memory",
            "record less, by giving _record_memory_history a max_entries or context=None",
        )
    if verdict != _Verdict.SAFE:
        raise Unreadable(f"{_PROBLEMS[verdict]} (at byte {offset:,})", _NOT_A_SNAPSHOT)
    try:
        return _Unpickler(source.open("Loading")).load(), has_more
    except Unreadable:
        raise
    except (
        pickle.UnpicklingError,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise Unreadable(
            f"{_PROBLEMS[_Verdict.MALFORMED]} ({str(error)[:100]})", _NOT_A_SNAPSHOT
        ) from None
