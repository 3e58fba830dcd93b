"""Reads the source of allocating lines."""

import linecache
from collections.abc import Iterable

from treering.diagnosis.introspect.code_owner import Line
from treering.reports import schema

_LONGEST_SOURCE = 300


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
