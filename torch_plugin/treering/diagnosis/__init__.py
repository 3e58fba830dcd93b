"""Counts generations, judges growth, and finds who holds it."""

import os
import sys
from typing import Any

from treering import schema, settings, simulation


def start() -> None:
    """Prepares the process for a report. Idempotent, and does not touch CUDA."""


def attach(backend: Any) -> None:
    """Follows the backend's allocations from now on."""


def step() -> None:
    """Starts the next generation, and ends the automatic ones."""


def reset() -> None:
    """Forgets the run so far, so that later reports cover only what follows."""


def metrics() -> dict[str, float]:
    """Flat figures for a logger."""
    return {}


def finish() -> None:
    """Prints and writes the final report, once."""


def report() -> schema.Report:
    """The report on the run so far."""
    return schema.Report(
        format=schema.FORMAT,
        simulated=simulation.active(),
        allocator=settings.current().allocator,
        fallback_reason="",
        command=list(sys.argv),
        pid=os.getpid(),
        rank=None,
        ended="running",
        generations=0,
        ticks=[],
        verdict="inconclusive",
        summary="No device memory was allocated.",
        findings=[],
        warnings=[],
        out_of_memory=None,
        memory=schema.Memory(
            peak_requested_bytes=0,
            peak_reserved_bytes=0,
            live_bytes=0,
            reserved_bytes=0,
            devices=[],
        ),
        fit=None,
        driver=None,
        cohorts=[],
        live_sites=[],
        timeline=schema.Timeline(
            generation=[],
            floor_bytes=[],
            peak_bytes=[],
            live_bytes=[],
            reserved_bytes=[],
            band_generations=1,
            bands=[],
        ),
        missing=[],
    )
