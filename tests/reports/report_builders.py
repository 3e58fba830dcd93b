"""Reports with chosen contents, for testing what reads and draws them."""

import json
from pathlib import Path

from treering.reports import reading

SAMPLES = Path(__file__).parent / "samples"
MIB = 1 << 20


def timeline(generations, bytes_per_generation, samples=256, bands=32):
    """A steady leak above 64 MiB from set-up."""
    steps = sorted({generations * index // (samples - 1) for index in range(samples)})
    width = -(-generations // bands)
    live = [64 * MIB + step * bytes_per_generation for step in steps]
    return {
        "generation": steps,
        "floor_bytes": live,
        "live_bytes": live,
        "peak_bytes": [size + 32 * MIB for size in live],
        "reserved_bytes": [size + 34 * MIB for size in live],
        "band_generations": width,
        "bands": [
            [64 * MIB]
            + [min(width, step - first) * bytes_per_generation for first in range(0, step, width)]
            for step in steps
        ],
    }


def leaking(generations=200, text=None, **fields):
    """A report with one leak. `text` replaces every string that comes from the user."""
    report = reading.load(SAMPLES / "format1_minimal.json")
    (finding,) = report["findings"]
    (site,) = finding["sites"]
    site.update(source="outputs.append(model(x))", live_bytes=400 * MIB)
    finding.update(steps_left=40_712)
    report.update(generations=generations, timeline=timeline(generations, 2 * MIB))
    report.update(live_sites=[site], warnings=[])
    if text is not None:
        site.update(file=text, function=text, source=text)
        finding.update(holder=text, holder_detail=text, advice=text)
        report.update(command=[text], missing=[text], allocator=text, fallback_reason=text)
    return {**report, **fields}


def healthy(**fields):
    steady = {"verdict": "clean", "summary": "Memory is bounded.", "timeline": timeline(200, 0)}
    return leaking(**{**steady, "findings": [], **fields})


def save(directory, name, report):
    path = directory / name
    path.write_text(json.dumps(report))
    return path
