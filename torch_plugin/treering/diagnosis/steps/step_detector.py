"""Decides which signals begin a turn of the user's loop. Knows nothing of PyTorch.

A turn ends when one of its signals comes round again: the same object, called from the same place.
That counts once however many signals a loop has, even with two optimizers or a model called twice.

An inner loop is part of its outer loop's turn if the outer one has the stronger signal: the time
steps of a recurrent cell, or the micro-batches before an optimizer step. In a library's loop, such
as a trainer's, a turn lasts until the optimizer has stepped.
"""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple


class Signal(enum.IntEnum):
    """What a tap reports. The first four are in order of strength. taps.h has the same values."""

    MODULE = 0
    BACKWARD = 1
    OPTIMIZER = 2
    BATCH = 3
    COMPILE = 4
    ERROR = 5
    PARAMETER = 6


Loops = tuple[int, ...]


class CallSite(NamedTuple):
    """Where a signal came from."""

    position: int
    """Differs for each stack."""
    loops: Loops
    """The loops around it, outermost first."""
    in_library: bool = False
    """Whether the innermost loop is a library's."""


class Decision(NamedTuple):
    """What a signal does to the count of generations."""

    ticks: int = 0
    restart: bool = False
    """The turns so far were all parts of the first, so counting starts again."""
    kept: tuple[int, ...] = ()
    """After the tick, counting starts again with generations that end where these did."""


# An inner loop that turns more often than this within one outer turn is the one that matters.
_PATIENCE_WITH_OPTIMIZERS = 8
_PATIENCE_WITH_CALLS = 128
_PATIENCE_WITH_TIME_STEPS = 2048
# Signals of other threads that may pass before one of them takes over from a silent thread.
_PATIENCE_WITH_THREADS = 16
_MOST_REMEMBERED = 4096
_NOTHING = Decision()

_Key = tuple[Signal, int, int]


@dataclass
class _Turn:
    # For each signal, its last number in the sequence of all, and how often it has come.
    seen: dict[_Key, tuple[int, int]] = field(default_factory=dict)
    last_in_loop: dict[Loops, int] = field(default_factory=dict)
    is_last_of_loader: bool = False
    has_work: bool = False
    awaits_optimizer: bool = False


class StepDetector:
    """Turns the signals of one job into ticks."""

    def __init__(self) -> None:
        self._turn: _Turn | None = None
        self._ended_loop: Loops | None = None
        self._sequence = 0
        self._signals_by_loop: dict[Loops, set[Signal]] = {}
        self._outer_loops: dict[Loops, Loops | None] = {}
        self._independent_loops: set[Loops] = set()
        self._library_has_stepped = False
        self._tick_count = 0
        self._ticking_places: set[tuple[Loops, bool]] = set()
        self._thread: int | None = None
        self._foreign_signals = 0

    def listens_to(self, thread: int, is_main: bool) -> bool:
        """One thread leads, so that replicas and prefetchers do not multiply the turns."""
        self._foreign_signals += 1
        may_take_over = is_main or self._foreign_signals > _PATIENCE_WITH_THREADS
        if self._thread not in (None, thread) and not may_take_over:
            return False
        self._thread, self._foreign_signals = thread, 0
        return True

    def loader_ended(self, call_site: CallSite) -> None:
        """Whatever follows belongs to a new turn, unless a trainer is still gathering batches."""
        if self._turn is not None and (self._turn.has_work or not call_site.in_library):
            self._turn, self._ended_loop = None, call_site.loops

    def observe(self, signal: Signal, call_site: CallSite, subject: int) -> Decision:
        """`subject` identifies the module, optimizer or loader."""
        self._sequence += 1
        key = (signal, call_site.position if call_site.loops else 0, subject)
        is_new = signal not in self._signals_by_loop.get(call_site.loops, ())
        if is_new and self._learn(signal, call_site):
            decision = Decision(1, restart=True)
            self._tick_count = 1
        elif ticks := self._ticks_for(key, call_site):
            decision = Decision(ticks)
            if 0 < self._tick_count <= _PATIENCE_WITH_TIME_STEPS:
                self._ticking_places.add((call_site.loops, call_site.in_library))
            self._tick_count += ticks
            self._turn = None
        else:
            decision = _NOTHING

        # A wrapper that reads ahead meets the loader's end before the loop's last turn.
        is_last = signal is not Signal.BATCH and call_site.loops == self._ended_loop
        turn = self._turn = self._turn or _Turn(is_last_of_loader=is_last)
        self._ended_loop = None
        turn.seen[key] = (self._sequence, turn.seen.get(key, (0, 0))[1] + 1)
        turn.last_in_loop[call_site.loops] = self._sequence
        turn.has_work |= signal is not Signal.BATCH
        if signal in (Signal.BACKWARD, Signal.OPTIMIZER):
            turn.awaits_optimizer = signal is Signal.BACKWARD
        return decision

    def _learn(self, signal: Signal, call_site: CallSite) -> bool:
        """Notes a new signal of the loop. True if that shows every tick so far to be a mistake."""
        if len(self._signals_by_loop) > _MOST_REMEMBERED:
            self._signals_by_loop.clear()
        self._signals_by_loop.setdefault(call_site.loops, set()).add(signal)
        self._outer_loops.clear()
        if signal is Signal.OPTIMIZER and call_site.in_library and not self._library_has_stepped:
            self._library_has_stepped = True
            mistaken = self._tick_count <= _PATIENCE_WITH_CALLS and all(
                in_library for _, in_library in self._ticking_places
            )
        else:
            mistaken = all(self._fits_in_a_turn(loops) for loops, _ in self._ticking_places)
        if not (mistaken and self._ticking_places):
            return False
        self._ticking_places.clear()
        return True

    def _fits_in_a_turn(self, loops: Loops) -> bool:
        outer = self._outer_loop(loops)
        return outer is not None and self._tick_count <= self._patience(loops, outer)

    def _ticks_for(self, key: _Key, call_site: CallSite) -> int:
        turn = self._turn
        if turn is None or len(turn.seen) > _MOST_REMEMBERED:
            return 1
        last, count = turn.seen.get(key, (0, 0))
        if call_site.in_library and count <= _PATIENCE_WITH_TIME_STEPS:
            if turn.awaits_optimizer and self._library_has_stepped:
                return 0
            if key[0] is Signal.BATCH:
                return int(turn.has_work or count > _PATIENCE_WITH_CALLS)
        if not count:
            if key[0] is Signal.BATCH:
                return int(turn.is_last_of_loader)
            return int(not call_site.in_library and self._changes_loop(turn, call_site.loops))
        if call_site.loops not in self._outer_loops:
            self._outer_loops[call_site.loops] = self._outer_loop(call_site.loops)
        outer = self._outer_loops[call_site.loops]
        if outer is None:
            # Only now is a new loop known to make steps, so its first one has not been counted.
            return 1 + (not call_site.in_library and self._follows_another(turn, call_site.loops))
        if turn.last_in_loop.get(outer, 0) > last:
            return 1
        if count < self._patience(call_site.loops, outer):
            return 0
        self._independent_loops.add(call_site.loops)
        self._outer_loops.clear()
        return count

    def _changes_loop(self, turn: _Turn, loops: Loops) -> bool:
        """Whether a loop that is known to make steps takes over from another, as in an epoch."""
        if loops in turn.last_in_loop or (loops, False) not in self._ticking_places:
            return False
        return self._outer_loop(loops) is None and self._follows_another(turn, loops)

    def _follows_another(self, turn: _Turn, loops: Loops) -> bool:
        """Whether the turn began in other loops that make steps, none around or inside this one."""
        others = turn.last_in_loop.keys() - {loops}
        return bool(others) and all(
            (other, False) in self._ticking_places and other[: len(loops)] != loops[: len(other)]
            for other in others
        )

    def _outer_loop(self, loops: Loops) -> Loops | None:
        """The outermost loop whose turns include this one's."""
        strongest = max(self._signals_by_loop.get(loops, ()), default=Signal.BATCH)
        if strongest is Signal.BATCH or loops in self._independent_loops:
            return None
        needed = min(strongest + 1, Signal.OPTIMIZER)
        for depth in range(1, len(loops)):
            if max(self._signals_by_loop.get(loops[:depth], ()), default=-1) >= needed:
                return loops[:depth]
        return None

    def _patience(self, loops: Loops, outer: Loops) -> int:
        strongest = max(self._signals_by_loop[loops])
        if strongest is Signal.OPTIMIZER:
            return _PATIENCE_WITH_OPTIMIZERS
        outer_trains = self._signals_by_loop[outer] & {Signal.BACKWARD, Signal.OPTIMIZER}
        if strongest is Signal.MODULE and outer_trains:
            return _PATIENCE_WITH_TIME_STEPS
        return _PATIENCE_WITH_CALLS
