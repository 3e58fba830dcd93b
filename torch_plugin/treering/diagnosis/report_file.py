"""Keeps the report file whole and current, since jobs get killed without running exit handlers."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from treering import schema

_SIGTERM_GRACE_SECONDS = 3


def write(path: Path, report: schema.Report) -> None:
    """A reader sees the old report or the new one, never part of either."""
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

    def uninstall(self) -> None:
        if signal.getsignal(signal.SIGTERM) is self:
            with contextlib.suppress(ValueError):  # not on the main thread
                signal.signal(signal.SIGTERM, self._previous)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        def carry_on() -> None:
            if callable(self._previous):
                self._previous(number, frame)
            # A later handler that calls its predecessor would not have called the default action.
            elif signal.getsignal(signal.SIGTERM) is self:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)

        self._save(carry_on)
