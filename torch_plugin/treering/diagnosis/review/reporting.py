"""Lays a history out as the report's sections."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from treering import simulation
from treering.base import job, settings
from treering.diagnosis.collect.timeline import Sample, Timeline, band_generations
from treering.diagnosis.introspect import statements
from treering.diagnosis.judge import growth as judge
from treering.diagnosis.wording import findings as wording
from treering.diagnosis.wording.out_of_memory import Shortage
from treering.reports import schema

if TYPE_CHECKING:
    from treering.diagnosis.collect.memory_source import MemorySource
    from treering.diagnosis.review.conclusions import Review
    from treering.diagnosis.review.history import History

_MOST_LIVE_SITES = 10
# Below these, growth outside the allocator is the ordinary settling of a process.
_LEAST_OUTSIDE_BYTES = 16 << 20
_LEAST_HOST_BYTES = 512 << 10
_LEAST_HOST_BYTES_PER_GENERATION = 2 << 10


def empty_report() -> schema.Report:
    """For a process in which no allocation was seen."""
    return schema.Report(
        format=schema.FORMAT,
        simulated=simulation.active(),
        needed_values=False,
        unknown_values=[],
        allocator=settings.current().allocator,
        fallback_reason="",
        command=list(map(str, sys.argv)),
        pid=os.getpid(),
        rank=job.rank(),
        ended="running",
        generations=0,
        ticks=[],
        verdict="inconclusive",
        summary="No allocation of device memory was seen, so there is nothing to judge. Check "
        "that the script puts its tensors on a CUDA device.",
        findings=[],
        warnings=[],
        out_of_memory=None,
        spill=None,
        memory=_memory([]),
        fit=None,
        stop=None,
        search=None,
        driver=None,
        cohorts=[],
        live_sites=[],
        timeline=Timeline().columns(Sample(0, 0, 0, 0, [0])),
        missing=[],
    )


def _memory(devices: list[schema.Device]) -> schema.Memory:
    return schema.Memory(
        peak_requested_bytes=sum(device["peak_requested_bytes"] for device in devices),
        peak_reserved_bytes=sum(device["peak_reserved_bytes"] for device in devices),
        live_bytes=sum(device["live_bytes"] for device in devices),
        reserved_bytes=sum(device["reserved_bytes"] for device in devices),
        peak_paused_bytes=0,
        peak_spilled_bytes=0,
        devices=devices,
    )


def memory(source: MemorySource, *, with_capacity: bool = True) -> schema.Memory:
    devices = []
    for index in source.ledger.devices():
        turn = source.ledger.turn(index)
        reserved_bytes, peak_reserved_bytes = source.reserved_bytes(index)
        capacity = source.capacity(index) if with_capacity else None
        devices.append(
            schema.Device(
                index=index,
                capacity_bytes=capacity.total_bytes if capacity else None,
                live_bytes=turn.live_bytes,
                reserved_bytes=reserved_bytes,
                peak_requested_bytes=turn.all_time_peak_bytes,
                peak_reserved_bytes=peak_reserved_bytes,
            )
        )
    return _memory(devices)


def findings(history: History, growths: list[judge.Growth]) -> list[schema.Finding]:
    described = []
    for growth in growths:
        device = growth.main.trend.device
        usable_bytes = history.source.usable_bytes(device) if growth.kind == "leak" else None
        free_bytes = usable_bytes and max(0, usable_bytes - history.turn_peak_bytes.get(device, 0))
        described.append(wording.finding(growth, history.now.generation, free_bytes))
    return described


def surroundings(history: History) -> list[schema.JobWarning]:
    """Growth that is not the allocator's."""
    warnings = []
    outside = judge.sustained_growth(history.outside, history.surroundings_sampled)
    if outside and outside.gained_bytes >= _LEAST_OUTSIDE_BYTES:
        warnings.append(wording.outside_growth(outside))
    host = judge.sustained_growth(history.host_heap, history.surroundings_sampled)
    if (
        host
        and host.bytes_per_generation >= _LEAST_HOST_BYTES_PER_GENERATION
        and host.bytes_per_generation * host.duration >= _LEAST_HOST_BYTES
    ):
        warnings.append(wording.host_growth(host))
    return warnings


def shortage(
    history: History, device: int, request_bytes: int, site_bytes: list[int]
) -> Shortage | None:
    """The device as a failed request found it. None if the driver cannot say."""
    source = history.source
    capacity = source.capacity(device)
    if capacity is None:
        return None

    def leaks_here(growths: list[judge.Growth]) -> list[schema.Finding]:
        here = [g for g in growths if g.kind == "leak" and g.main.trend.device == device]
        return [wording.finding(growth, history.now.generation, 0) for growth in here]

    unused = source.unused(device)
    # Unwinding has freed the failed operation's own tensors since the request was refused.
    unwound_bytes = max(0, sum(site_bytes) - source.ledger.turn(device).live_bytes)
    return Shortage(
        request_bytes=request_bytes,
        total_bytes=capacity.total_bytes,
        free_bytes=capacity.free_bytes,
        limit_bytes=source.limit_bytes(device),
        reserved_bytes=source.reserved_bytes(device)[0],
        live_bytes=sum(site_bytes),
        unused_bytes=max(0, unused.total_bytes - unwound_bytes),
        unused_in_pools_bytes=unused.in_pools_bytes,
        sites=statements.sites(history.lines_holding(device, site_bytes), _MOST_LIVE_SITES),
        recent_growth=leaks_here(history.growths_at_out_of_memory()),
        sustained_leaks=leaks_here(history.growths(must_search=False)),
    )


def add_memory(report: schema.Report, source: MemorySource, review: Review | None) -> None:
    report["memory"] = memory(source)
    if driver := source.driver():
        base = review.history.base if review else 0
        driver["last_call_generation"] = max(0, driver["last_call_generation"] - base)
        report["driver"] = driver


def add_history(report: schema.Report, history: History, *, as_of_last_step: bool) -> None:
    generation = history.now.generation
    width = band_generations(generation)
    sample, holdings = history.holdings(as_of_last_step=as_of_last_step)
    report["timeline"] = history.timeline.columns(sample)
    report["live_sites"] = statements.sites(holdings.lines, _MOST_LIVE_SITES)
    report["cohorts"] = [
        schema.Cohort(
            first_generation=max(0, (band - 1) * width + 1),
            last_generation=min(generation, band * width),
            live_bytes=size_bytes,
            live_blocks=count,
        )
        for band, (size_bytes, count) in enumerate(holdings.bands)
        if count
    ]


def metrics(
    generation: int, used: schema.Memory | None, found: list[schema.Finding]
) -> dict[str, float]:
    """Always the same keys, as loggers expect. Steps left is -1 while nothing leaks."""
    used = used or _memory([])
    leaks = [finding for finding in found if finding["kind"] == "leak"]
    steps_left = (leak["steps_left"] for leak in leaks if leak["steps_left"] is not None)
    peak_reserved_bytes = used["peak_reserved_bytes"]
    figures = {
        "generation": generation,
        "live_bytes": used["live_bytes"],
        "reserved_bytes": used["reserved_bytes"],
        "peak_requested_bytes": used["peak_requested_bytes"],
        "peak_reserved_bytes": peak_reserved_bytes,
        "utilisation": used["peak_requested_bytes"] / max(1, peak_reserved_bytes),
        "leak_bytes_per_generation": sum(leak["bytes_per_generation"] for leak in leaks),
        "steps_left": min(steps_left, default=-1),
    }
    return {f"treering/{name}": float(value) for name, value in figures.items()}
