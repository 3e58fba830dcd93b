"""Leak tests: a context manager that fails when the loop inside it leaks or needs too much."""

import contextlib
from collections.abc import Iterator

import treering
from treering.base.errors import SettingError
from treering.base.units import format_size, parse_size
from treering.diagnosis import current
from treering.render import terminal
from treering.reports.schema import Report

__all__ = ["MemoryCheckError", "check_memory"]


class MemoryCheckError(AssertionError):
    """A check failed. The message shows the report, and `report` has its figures."""

    def __init__(self, reason: str, report: Report) -> None:
        super().__init__(reason, report)
        self.reason, self.report = reason, report

    def __str__(self) -> str:
        return f"{self.reason}\n{terminal.as_text(self.report).rstrip()}"


def _limit_bytes(limit: int | str | None) -> int | None:
    try:
        return None if limit is None else parse_size(str(limit))
    except ValueError as error:
        raise SettingError(f"limit cannot be {limit!r}: {error}") from None


def _objection(report: Report, limit_bytes: int | None, leaks: bool) -> str | None:
    peak_bytes = report["memory"]["peak_requested_bytes"]
    if limit_bytes is not None and peak_bytes > limit_bytes:
        return (
            f"CUDA memory peaked at {format_size(peak_bytes)}, "
            f"over the limit of {format_size(limit_bytes)}."
        )
    if leaks and report["verdict"] == "leak":
        return "The loop leaks CUDA memory."
    if leaks and report["verdict"] == "inconclusive":
        return (
            "There was too little to tell whether the loop leaks. Run more steps, or pass "
            "leaks=False to check only the limit."
        )
    return None


@contextlib.contextmanager
def check_memory(*, limit: int | str | None = None, leaks: bool = True) -> Iterator[None]:
    """Raises MemoryCheckError if the loop inside leaks, or if live CUDA memory passes `limit`.

    The limit is a size such as "2GiB" or a number of bytes, and counts what was live on entry.
    A loop too short to judge fails too, unless `leaks` is false.
    """
    __tracebackhide__ = True
    limit_bytes = _limit_bytes(limit)
    if limit_bytes is None and not leaks:
        raise SettingError("with leaks=False and no limit there is nothing to check")
    treering.install()
    current.reset()
    yield
    report = current.report()
    if objection := _objection(report, limit_bytes, leaks):
        raise MemoryCheckError(objection, report)
