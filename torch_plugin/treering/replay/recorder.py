"""Starts and finishes the C trace writer (trace/writer.h), for `treering run --trace`."""

import ctypes
import errno
import os
from pathlib import Path

from treering.replay import native
from treering.replay.format import ALLOCATORS


class Recorder:
    """One process's trace. Give `observer` and `context` to whatever produces the events.

    If another process is already recording to `path`, this one adds its process id to the name.
    Raises OSError if the file cannot be written.
    """

    def __init__(self, path: str | os.PathLike[str], allocator: str, simulated: bool) -> None:
        library = native.library()
        handle = ctypes.c_void_p()
        asked = Path(path)
        for self.path in (asked, asked.with_name(f"{asked.stem}.pid{os.getpid()}{asked.suffix}")):
            error = library.treering_trace_open(
                os.fsencode(self.path), ALLOCATORS.index(allocator), simulated, ctypes.byref(handle)
            )
            if error != errno.EWOULDBLOCK:
                break
        if error:
            raise OSError(error, os.strerror(error), str(self.path))
        self.observer = ctypes.cast(library.treering_trace_observe, ctypes.c_void_p).value or 0
        self.context = handle.value or 0

    def finish(self) -> str | None:
        """Completes the file. Returns a message for the user if recording had stopped early.

        The observer can stay attached: it ignores later events. Does nothing in a forked child.
        """
        error = native.library().treering_trace_finish(self.context)
        if not error:
            return None
        return (
            f"the trace {self.path} stops early ({os.strerror(error)}). What it holds can be "
            "replayed; for the whole job, record again to a disk with room"
        )
