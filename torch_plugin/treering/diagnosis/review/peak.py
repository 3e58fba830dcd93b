"""Puts the peak in the report."""

import functools

import torch

from treering.diagnosis.peak.anatomy import Anatomy
from treering.diagnosis.peak.extrapolation import extrapolate
from treering.diagnosis.peak.sizing import sizing
from treering.diagnosis.peak.watcher import PeakWatcher
from treering.diagnosis.wording import peak as wording
from treering.reports import schema
from treering.reports.peak import Part, Peak


@functools.cache
def _device_name(index: int) -> str:
    return torch.cuda.get_device_name(index)


def add_refusal(failure: schema.OutOfMemory | None, anatomy: Anatomy | None) -> str:
    """Returns the explanation for the exception. Only a step that is too large gets remedies."""
    assert failure is not None
    refusal = wording.refusal(anatomy)
    if refusal is None:
        return failure["message"]
    if failure["cause"] != "step_too_large":
        return failure["message"] + wording.briefly_for_exception(refusal)
    failure["message"] += wording.for_exception(refusal)
    return failure["message"]


def _fit(report: schema.Report, peak: Peak, device: schema.Device) -> schema.Fit:
    parts = [peak["categories"][name] for name in ("parameters", "gradients", "optimizer_state")]
    return schema.Fit(
        peak_bytes=peak["bytes"],
        parameter_bytes=parts[0],
        gradient_bytes=parts[1],
        optimizer_state_bytes=parts[2],
        other_bytes=peak["bytes"] - sum(parts),
        **sizing(device, report["memory"]["peak_spilled_bytes"], report["simulated"]),
    )


def add_peak(report: schema.Report, watcher: PeakWatcher, *, may_read_objects: bool) -> None:
    """For the busiest device. The report must have its memory and generations."""
    if not (devices := report["memory"]["devices"]):
        return
    device = max(devices, key=lambda each: each["peak_requested_bytes"])
    sighting = watcher.sighting(device["index"], may_read_objects=may_read_objects)
    generations_ago, anatomy, floor_rise_bytes = sighting
    peak_bytes = unexplained_bytes = device["peak_requested_bytes"]
    parts = [Part(bytes=peak_bytes, category="other", module=None, operation=None)]
    if anatomy is not None:
        unexplained_bytes = max(0, peak_bytes - sum(anatomy.categories.values()))
        anatomy = extrapolate(anatomy, peak_bytes, floor_rise_bytes)
        parts = anatomy.parts
    described = wording.describe(anatomy, peak_bytes)
    peak: Peak = {
        **described,
        "generation": max(0, report["generations"] - generations_ago),
        "device": device["index"],
        "unexplained_bytes": unexplained_bytes,
        "advice": wording.advice(described),
        "parts": parts,
        "sites": anatomy.sites if anatomy else [],
        "profile": anatomy.profile if anatomy else None,
        "refusal": wording.refusal(watcher.refusal),
    }
    report["peak"], report["fit"] = peak, _fit(report, peak, device)
    if report["environment"] is not None:
        report["environment"]["device"] = _device_name(device["index"])
