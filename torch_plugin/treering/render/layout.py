"""Lays sections out as lines of text. Uses only the standard library, which every job has."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treering.base.text import printable
from treering.render.sections import Row, Section

_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-:=+*#"
_PLOT_COLUMNS = 24
_LABEL_COLUMNS = 17
_NARROWEST_BESIDE_LABELS = 60


class Line(NamedTuple):
    """A label or margin, then text in one style: a tone, "source" or "text"."""

    margin: str
    text: str
    style: str


@dataclass(frozen=True)
class Screen:
    """What the destination can show."""

    columns: int | None = None
    """None for a file or a pipe, where whole lines are easier to search."""
    unicode: bool = False


def sparkline(series: Sequence[int], columns: int, bars: str) -> str:
    """One bar for each stretch of the series, from its least value to its greatest."""
    count = min(columns, len(series))
    edges = [len(series) * index // count for index in range(count + 1)]
    heights = [max(series[edges[index] : edges[index + 1]]) for index in range(count)]
    least, spread = min(series), max(series) - min(series) + 1
    return "".join(bars[(height - least) * len(bars) // spread] for height in heights)


def _wrap(text: str, indent: int, screen: Screen) -> list[str]:
    lines = printable(text, multiline=True).split("\n")
    if screen.columns is None:
        return lines
    width = max(screen.columns - indent, 10)
    return [
        part
        for line in lines
        for part in textwrap.wrap(line, width, break_on_hyphens=False) or [""]
    ]


def _row_lines(row: Row, screen: Screen) -> Iterator[Line]:
    label = printable(row.label)
    stacked = screen.columns is not None and screen.columns < _NARROWEST_BESIDE_LABELS
    indent = 4 if stacked else _LABEL_COLUMNS
    if label and (stacked or len(label) + 3 > indent):
        yield from (Line("  " + part, "", "text") for part in _wrap(label, 2, screen))
        label = ""
    text = row.text
    if row.series:
        bars = _BARS if screen.unicode else _ASCII_BARS
        text = f"{sparkline(row.series, _PLOT_COLUMNS, bars)}  {text}"
    for index, part in enumerate(_wrap(text, indent, screen)):
        yield Line(f"  {'' if index else label}".ljust(indent), part, "text")
    if row.source:
        for part in _wrap(printable(row.source.expandtabs(4)), indent + 2, screen):
            yield Line(" " * (indent + 2), part, "source")


def lay_out(prefix: str, sections: Sequence[Section], screen: Screen) -> Iterator[Line]:
    """The lines of the sections. The prefix begins the first headline."""
    for number, section in enumerate(sections):
        headline = section.headline if number else f"{prefix}: {section.headline}"
        if number:
            yield Line("", "", "text")
        for index, part in enumerate(_wrap(headline, 2, screen)):
            yield Line("  " if index else "", part, section.tone)
        for row in section.rows:
            yield from _row_lines(row, screen)


def plain(lines: Iterator[Line]) -> str:
    """The lines without their styles."""
    return "".join(f"{line.margin}{line.text}".rstrip() + "\n" for line in lines)
