"""The report as one offline page, without scripts. The templates escape everything."""

import shlex
from collections.abc import Sequence
from typing import Any

import jinja2

from treering.base.text import printable
from treering.base.units import format_size
from treering.render import outline, plots, ranks

_MOST_PLOTTED = 8
_MOST_CHARACTERS = 2000


def _as_text(value: object) -> object:
    if type(value) is str:  # markup from another template is a subclass
        return printable(value[:_MOST_CHARACTERS], multiline=True)
    return value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("treering.render"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(size=format_size, place=outline.place, command=shlex.join)


def _charts(members: Sequence[ranks.Member]) -> list[dict[str, str]]:
    """The two plots of each member that has a timeline, on axes that all members share."""
    drawable = [member for member in members if len(member.report["timeline"]["generation"]) > 1]
    names = {member.name for member in ranks.notable_first(drawable)[:_MOST_PLOTTED]}
    timelines = {m.name: m.report["timeline"] for m in drawable if m.name in names}
    if not timelines:
        return []
    live = max(max(timeline["live_bytes"]) for timeline in timelines.values())
    held = max(max(t["reserved_bytes"] + t["peak_bytes"]) for t in timelines.values())
    width_inches = 9.5 if len(timelines) == 1 else 4.8
    return [
        {
            "name": name,
            "rings": plots.rings(timeline, live, width_inches),
            "usage": plots.usage(timeline, held, width_inches),
        }
        for name, timeline in timelines.items()
    ]


def _context(members: Sequence[ranks.Member]) -> dict[str, Any]:
    several = len(members) > 1
    if several:
        sections = [ranks.comparison(members), *ranks.details(members)]
    else:
        sections = outline.outline(members[0].report)
    return {
        "members": members,
        "several": several,
        "lead": ranks.notable_first(members)[0].report,
        "simulated": any(member.report["simulated"] for member in members),
        "problems": [section for section in sections if several or section.tone != "plain"],
        "figures": [section for section in sections if not several and section.tone == "plain"],
        "charts": _charts(members),
        "detailed": ranks.representatives(members),
    }


def page(members: Sequence[ranks.Member]) -> str:
    """A whole document."""
    return _TEMPLATES.get_template("page.html").render(_context(members))


def fragment(members: Sequence[ranks.Member]) -> str:
    """The same content, for a notebook's cell."""
    return _TEMPLATES.get_template("report.html").render(_context(members))
