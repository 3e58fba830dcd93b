"""Reads the source of allocating lines."""

import linecache
import re
from collections.abc import Iterable

from treering.diagnosis.introspect.code_owner import Line
from treering.reports import schema

_LONGEST_SOURCE = 300
_MOST_STATEMENT_LINES = 8
_JOINS = re.compile(r"\b(?:cat|concat|concatenate|(?:[hvd]|row_|column_)?stack)\s*\(")
_ASSIGNMENT = re.compile(r"[^(=]*=(?!=)")
_TRANSFER = re.compile(r"\.(?:to|cuda)\s*\(")


def statement_at(line: Line) -> str:
    """The line, and the following ones that its open brackets reach."""
    text = ""
    for number in range(line.line, line.line + _MOST_STATEMENT_LINES):
        text += linecache.getline(line.file, number).partition("#")[0]
        if text.count("(") <= text.count(")"):
            break
    return text


def may_concatenate(statement: str) -> bool:
    """Also true where there is no source to read, as under `python -c`."""
    return not statement or _JOINS.search(statement) is not None


def operands(statement: str) -> frozenset[str]:
    """The names on the right of an assignment. `x = x.to(device)` does not build on the last x."""
    assignment = _ASSIGNMENT.match(statement)
    if assignment is None or (_TRANSFER.search(statement) and not _JOINS.search(statement)):
        return frozenset()
    return frozenset(re.findall(r"[^\W\d]\w*", statement[assignment.end() :]))


def sites(held: Iterable[tuple[Line, int]], limit: int) -> list[schema.Site]:
    """The largest sums of the bytes by line, with their source."""
    totals: dict[Line, int] = {}
    for line, size_bytes in held:
        if line.line:
            totals[line] = totals.get(line, 0) + size_bytes
    return [
        schema.Site(
            file=line.file,
            line=line.line,
            function=line.function,
            source=linecache.getline(line.file, line.line).strip()[:_LONGEST_SOURCE],
            live_bytes=totals[line],
        )
        for line in sorted(totals, key=lambda line: -totals[line])[:limit]
    ]
