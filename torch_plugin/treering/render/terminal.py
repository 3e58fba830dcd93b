"""Writes reports and notices to a terminal, a pipe or a file, beside any progress bars."""

import contextlib
import locale
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TextIO

from treering.base import job
from treering.base.notices import harmless, write
from treering.render.layout import Line, Screen, lay_out, plain
from treering.render.outline import describe, outline
from treering.render.sections import Section
from treering.reports.schema import Finding, Report

_STYLES = {"bad": "bold red", "doubtful": "bold yellow", "good": "bold green", "plain": "bold"}


def title(simulated: bool, rank: int | None = None) -> str:
    """Says whose report it is, and whether a GPU was involved."""
    notes = ["simulated"] * simulated + [f"rank {rank}"] * (rank is not None)
    return f"treering ({', '.join(notes)})" if notes else "treering"


def _encoding(stream: TextIO) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def _screen(stream: TextIO) -> Screen:
    columns = None
    if os.environ.get("COLUMNS", "").isdecimal():
        columns = int(os.environ["COLUMNS"])
    elif stream.isatty():
        with contextlib.suppress(OSError, ValueError):
            columns = os.get_terminal_size(stream.fileno()).columns
    # Python writes UTF-8 in the C locale, whatever the terminal expects, so both must agree.
    encodings = {_encoding(stream).lower(), locale.nl_langinfo(locale.CODESET).lower()}
    return Screen(columns or None, unicode=encodings <= {"utf-8", "utf8"})


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _coloured(lines: Iterator[Line]) -> str:
    from rich.console import Console
    from rich.syntax import Syntax
    from rich.text import Text

    python = Syntax("", "python", theme="ansi_dark")
    console = Console(
        force_terminal=True, force_jupyter=False, color_system="standard", soft_wrap=True
    )
    with console.capture() as captured:
        for margin, text, style in lines:
            body = python.highlight(text) if style == "source" else Text(text)
            body.rstrip()
            body.stylize(_STYLES.get(style, ""))
            console.print(Text.assemble((margin, "dim"), body))
    return captured.get()


def print_sections(prefix: str, sections: Sequence[Section], stream: TextIO) -> None:
    """Prints in colour on a terminal that has rich, and plainly elsewhere."""
    lines = lay_out(prefix, sections, _screen(stream))
    text = None
    if _wants_colour(stream):
        with contextlib.suppress(ImportError):
            text = _coloured(lines)
    write(stream, text or plain(lines))


def print_report(report: Report) -> None:
    """Prints a report to standard error."""
    sections = outline(report)
    with harmless():
        sys.stdout.flush()  # in a shared log, the script's output comes first
    with harmless():
        print_sections(title(report["simulated"], report["rank"]), sections, sys.stderr)


def print_finding(finding: Finding, simulated: bool) -> None:
    """Warns of growth during the run, which may yet level off."""
    section = describe(finding)
    early = replace(section, headline=section.headline.replace("Leak:", "Possible leak:", 1))
    with harmless():
        print_sections(title(simulated, job.rank()), [early], sys.stderr)


def as_text(report: Report) -> str:
    """The report in plain text, for an exception's message."""
    return plain(lay_out(title(report["simulated"], report["rank"]), outline(report), Screen()))
