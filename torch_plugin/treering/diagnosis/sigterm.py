"""Gets a last word in when a scheduler ends the job, without changing how the job ends."""

import contextlib
import signal
import threading
from collections.abc import Callable
from types import FrameType

from treering.plugin.shim import Shim

_GRACE_SECONDS = 3


class SigtermHandler:
    """Runs `save`, and then does what the signal would have done.

    `save` is given the rest of the handling, to call when it has finished.
    """

    def __init__(self, save: Callable[[Callable[[], None]], None]) -> None:
        self._save = save
        self._previous = signal.getsignal(signal.SIGTERM)

    def install(self, shim: Shim | None) -> None:
        # None is a handler that native code installed, which Python can neither call nor restore.
        is_main_thread = threading.current_thread() is threading.main_thread()
        if self._previous in (None, signal.SIG_IGN) or not is_main_thread:
            return
        if self._previous is signal.SIG_DFL and shim is None:
            return  # Nothing would end a job that is stuck in native code.
        signal.signal(signal.SIGTERM, self)
        if self._previous is signal.SIG_DFL and shim is not None:
            shim.bound_sigterm_delay(_GRACE_SECONDS)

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
