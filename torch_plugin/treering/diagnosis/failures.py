"""Keeps a failure of diagnosis from becoming one of the job."""

import contextlib
import os
import traceback
from collections.abc import Iterator

from treering.diagnosis.authors import Author, author_of


class Failures:
    """What went wrong, for the report's list of what is missing."""

    def __init__(self) -> None:
        self._first_by_part: dict[str, str] = {}

    @property
    def sentences(self) -> list[str]:
        return list(self._first_by_part.values())

    def has_failed(self, part: str) -> bool:
        return part in self._first_by_part

    def note(self, part: str, error: Exception) -> None:
        """Raises the error again if it is the job's own, from one of its signal handlers."""
        frames = list(traceback.walk_tb(error.__traceback__))
        if any(author_of(frame.f_code.co_filename) is Author.USER for frame, _ in frames):
            raise error
        frame, line = frames[-1]
        self._first_by_part.setdefault(
            part,
            f"{part} failed ({type(error).__name__}: {error}, at "
            f"{os.path.basename(frame.f_code.co_filename)}:{line}).",
        )

    @contextlib.contextmanager
    def guard(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note(part, error)
