"""The cost of `treering replay` itself, on generated files of one and ten million events."""

import pickle
import random
import struct
import sys
from collections.abc import Iterator

from job_runs import JobRuns, measure
from results import Result

from treering.replay import format
from treering.replay.format import record

TURN_EVENTS = 10_000
Event = tuple[bool, int, int]
"""Whether it allocates, its slot, and its size."""


def _turn() -> list[Event]:
    """Blocks of 512 bytes to 16 MiB with random lifetimes. None outlives the turn."""
    rng = random.Random(1)
    sizes = [int(2 ** rng.uniform(9, 24)) for _ in range(TURN_EVENTS // 2)]
    slots = list(range(len(sizes))) * 2
    rng.shuffle(slots)
    first = {slot: index for index, slot in reversed(list(enumerate(slots)))}
    return [(first[slot] == index, slot, sizes[slot]) for index, slot in enumerate(slots)]


def _trace(turns: int) -> Iterator[bytes]:
    yield format.HEADER.pack(format.MAGIC, format.VERSION, 0, True, True)
    records = b"".join(
        record(format.ALLOC, slot, size) if allocates else record(format.FREE, slot)
        for allocates, slot, size in _turn()
    )
    yield from map(format.chunk, [records] * turns + [b""])


def _rmm_log(turns: int) -> Iterator[bytes]:
    yield b"Thread,Time,Action,Pointer,Size,Stream\n"
    rows = "".join(
        f"7,12:00:00.000000,{'allocate' if allocates else 'free'},{slot + 1 << 24:#x},{size},0x0\n"
        for allocates, slot, size in _turn()
    )
    yield from [rows.encode()] * turns


def _snapshot(turns: int) -> Iterator[bytes]:
    """Written as instructions, since pickling would need all the events in memory. As in PyTorch's
    files, each word is stored once. There are no stacks."""
    words = ["action", "alloc", "free_completed", "addr", "size", "stream"]

    def text(word: str) -> bytes:
        return pickle.SHORT_BINUNICODE + bytes([len(word)]) + word.encode()

    def field(name: str, value: int | str) -> bytes:
        key = pickle.BINGET + bytes([words.index(name)])
        if isinstance(value, str):
            return key + pickle.BINGET + bytes([words.index(value)])
        return key + pickle.LONG1 + struct.pack("<Bq", 8, value)

    yield pickle.PROTO + b"\4" + pickle.MARK + text("words") + pickle.MARK
    yield b"".join(text(word) + pickle.MEMOIZE for word in words) + pickle.LIST
    yield text("device_traces") + pickle.EMPTY_LIST * 2
    events = b"".join(
        pickle.MARK
        + field("action", "alloc" if allocates else "free_completed")
        + field("addr", slot + 1 << 24)
        + field("size", size)
        + field("stream", 0)
        + pickle.DICT
        for allocates, slot, size in _turn()
    )
    yield from [pickle.MARK + events + pickle.APPENDS] * turns
    yield pickle.APPEND + pickle.DICT + pickle.STOP


def replay(runs: JobRuns) -> Result:
    table = [["File", "Events", "Size, MB", "CPU seconds", "Peak memory, MB"]]
    figures = {}
    path = runs.scratch / "generated"
    for kind, generate in (("trace", _trace), ("RMM log", _rmm_log), ("snapshot", _snapshot)):
        for events in (1_000_000, 10_000_000):
            with path.open("wb") as file:
                file.writelines(generate(events // TURN_EVENTS))
            done = measure([sys.executable, "-m", "treering", "replay", "--no-peers", str(path)])
            if done.status:
                raise RuntimeError(f"the generated {kind} failed:\n{done.output}")
            figures[f"{kind}, {events}"] = {
                "cpu_seconds": done.cpu_seconds,
                "peak_host_bytes": done.peak_host_bytes,
            }
            size_mb, memory_mb = path.stat().st_size / 1e6, done.peak_host_bytes / 1e6
            table.append(
                [
                    kind,
                    f"{events:,}",
                    f"{size_mb:,.0f}",
                    f"{done.cpu_seconds:.1f}",
                    f"{memory_mb:,.0f}",
                ]
            )
    path.unlink()
    summary = ", ".join(f"{row[0]} {row[3]} s" for row in table[2::2])
    return Result("Replaying ten million events", "", summary, None, table, figures)
