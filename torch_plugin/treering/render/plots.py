"""Draws a report's timeline as SVG. Only numbers reach a plot, never the user's text."""

import base64
import io
import math
from collections.abc import Callable

import matplotlib
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from treering.base.units import unit_for
from treering.reports.schema import Timeline

_INK = "#5c554d"
_SET_UP = "#c9c4bc"
# Heartwood to sapwood.
_WOOD = LinearSegmentedColormap.from_list("wood", ["#5b3416", "#b5702f", "#f0cf94"])
_SAMPLES_PER_INCH = 27
_MOST_BANDS = 40
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "treering",
    "font.size": 10,
    "text.color": _INK,
    "axes.edgecolor": _INK,
    "axes.labelcolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class _Samples:
    """A timeline in the unit of its axis, thinned so that no file makes a plot large or slow."""

    def __init__(self, timeline: Timeline, top_bytes: int, width: float) -> None:
        self.timeline = timeline
        self.unit, self.unit_bytes = unit_for(top_bytes)
        count = len(timeline["generation"])
        self.kept = range(count - 1, -1, -math.ceil(count / (width * _SAMPLES_PER_INCH)))[::-1]
        self.steps = [timeline["generation"][index] for index in self.kept]

    def column(self, sizes: list[int]) -> list[float]:
        return [sizes[index] / self.unit_bytes for index in self.kept]

    def bands(self) -> list[list[float]]:
        rows = self.timeline["bands"]
        count = min(max(1, *map(len, rows)), _MOST_BANDS)
        return [
            self.column([row[band] if band < len(row) else 0 for row in rows])
            for band in range(count)
        ]


def _draw(
    paint: Callable[[Axes, _Samples], None], timeline: Timeline, top_bytes: int, width: float
) -> str:
    samples = _Samples(timeline, top_bytes, width)
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(width, 2.9), layout="constrained")
        axes = figure.add_subplot(xlabel="step", ylabel=samples.unit)
        paint(axes, samples)
        axes.margins(x=0)
        axes.set_ylim(0, max(top_bytes, 1) / samples.unit_bytes * 1.04)
        axes.xaxis.set_major_locator(MaxNLocator(round(width), integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode("ascii")


def _paint_rings(axes: Axes, samples: _Samples) -> None:
    bands = samples.bands()
    last_step = max(samples.steps[-1], 1)
    shades = ScalarMappable(Normalize(0, last_step), _WOOD)
    width = samples.timeline["band_generations"]
    colours = [_WOOD((band - 0.5) * width / last_step) for band in range(1, len(bands))]
    layers = axes.stackplot(
        samples.steps, *bands, colors=[_SET_UP, *colours], edgecolor="#fffaf0", linewidth=0.5
    )
    axes.legend(layers[:1], ["allocated in set-up"], loc="lower left", bbox_to_anchor=(0, 1))
    bar = axes.figure.colorbar(shades, ax=axes, label="allocated in step", pad=0.02)
    bar.ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    bar.ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    bar.ax.spines["outline"].set_visible(False)


def _paint_usage(axes: Axes, samples: _Samples) -> None:
    timeline = samples.timeline
    floor, peak = samples.column(timeline["floor_bytes"]), samples.column(timeline["peak_bytes"])
    axes.fill_between(
        samples.steps, floor, peak, color="#dca762", linewidth=1, label="requested, least to most"
    )
    reserved = samples.column(timeline["reserved_bytes"])
    axes.plot(samples.steps, reserved, color="#2f6b4f", linewidth=1.5, label="reserved")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)


def rings(timeline: Timeline, top_bytes: int, width_inches: float) -> str:
    """Live memory, in bands by the generation that allocated it. Returns a data URL."""
    return _draw(_paint_rings, timeline, top_bytes, width_inches)


def usage(timeline: Timeline, top_bytes: int, width_inches: float) -> str:
    """Requested against reserved memory. Returns a data URL."""
    return _draw(_paint_usage, timeline, top_bytes, width_inches)
