"""Keeps a failure of diagnosis from becoming one of the job."""

import os
import traceback
from types import TracebackType

from treering.diagnosis.authors import Author, author_of


class _Guard:
    def __init__(self, part: str) -> None:
        self._part = part
        self.sentence = ""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        frames = list(traceback.walk_tb(trace))
        # Diagnosis calls none of the job's code, so this came from one of its signal handlers.
        if any(author_of(frame.f_code.co_filename) is Author.USER for frame, _ in frames):
            return False
        frame, line = frames[-1]
        self.sentence = self.sentence or (
            f"{self._part} failed ({type(error).__name__}: {error}, at "
            f"{os.path.basename(frame.f_code.co_filename)}:{line})."
        )
        return True


class Failures:
    """The first thing that went wrong in each part, for the report's list of what is missing."""

    def __init__(self) -> None:
        self._guards: dict[str, _Guard] = {}

    @property
    def sentences(self) -> list[str]:
        return [guard.sentence for guard in self._guards.values() if guard.sentence]

    def has_failed(self, *parts: str) -> bool:
        return any(self.guard(part).sentence for part in parts)

    def guard(self, part: str) -> _Guard:
        """A context manager that notes an exception, and goes on after its block."""
        if part not in self._guards:
            self._guards[part] = _Guard(part)
        return self._guards[part]
