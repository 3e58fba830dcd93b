"""Keeps the report file whole and current, since jobs get killed without running exit handlers."""

import contextlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from treering import job, schema, settings

_LEAST_INTERVAL_SECONDS = 1.0
_SHARE_OF_TIME = 0.003
_FIRST_DOUBLING = 32
_SIGTERM_GRACE_SECONDS = 3


class SaveSchedule:
    """Saves are a second apart, or as much more as keeps their cost small. A short job is also
    saved each time that its generations double."""

    def __init__(self) -> None:
        self._next_time = 0.0
        self._next_generation = 0

    def is_due(self, generation: int) -> bool:
        return generation >= self._next_generation or time.monotonic() >= self._next_time

    @contextlib.contextmanager
    def saving(self, generation: int) -> Iterator[None]:
        started = time.monotonic()
        yield
        seconds = time.monotonic() - started
        self._next_time = started + max(_LEAST_INTERVAL_SECONDS, seconds / _SHARE_OF_TIME)
        self._next_generation = max(_FIRST_DOUBLING, 2 * generation)


def write_own(report: schema.Report, ended: schema.Ending) -> None:
    """Writes this process's file, if the job has one. A reader never sees part of a report."""
    report["ended"] = ended
    if (path := settings.current().report) is None:
        return
    path = job.own_path(path)
    temporary = path.with_name(f".{path.name[:200]}.{os.getpid()}.tmp")
    try:
        temporary.write_text(json.dumps(report) + "\n", encoding="ascii")
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


class SigtermHandler:
    """Runs `save`, and then does what the signal would have done.

    `save` is given the rest of the handling, to call when it has finished.
    """

    def __init__(self, save: Callable[[Callable[[], None]], None]) -> None:
        self._save = save
        self._previous = signal.getsignal(signal.SIGTERM)

    def install(self, shim: Any) -> None:
        # None is a handler that native code installed, which Python can neither call nor restore.
        is_main_thread = threading.current_thread() is threading.main_thread()
        if self._previous in (None, signal.SIG_IGN) or not is_main_thread:
            return
        if self._previous is signal.SIG_DFL and shim is None:
            return  # Nothing would end a job that is stuck in native code.
        signal.signal(signal.SIGTERM, self)
        if self._previous is signal.SIG_DFL:
            shim.bound_sigterm_delay(_SIGTERM_GRACE_SECONDS)

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self

    def uninstall(self) -> None:
        if self._is_installed():
            with contextlib.suppress(ValueError):  # not on the main thread
                signal.signal(signal.SIGTERM, self._previous)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        def carry_on() -> None:
            if callable(self._previous):
                self._previous(number, frame)
            # A later handler that calls its predecessor would not have called the default action.
            elif self._is_installed():
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)

        self._save(carry_on)
