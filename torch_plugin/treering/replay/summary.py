"""A replay's report, as the text that `treering replay` prints."""

from treering.base.units import format_size, plural
from treering.replay.report import ReplayReport
from treering.reports import schema

_KINDS = {"trace": "treering trace", "snapshot": "PyTorch memory snapshot", "rmm": "RMM log"}
_ALLOCATORS = {"native": "PyTorch native", "expandable": "expandable segments", "rmm": "RMM"}


def _reserved_row(label: str, reserved_bytes: int | None, requested_bytes: int) -> str:
    if not reserved_bytes:
        return f"  {label:<52}{'not in the file':>15}"
    utilisation = requested_bytes / reserved_bytes
    return f"  {label:<52}{format_size(reserved_bytes):>15}   {utilisation:.1%} used"


def _device_lines(
    report: ReplayReport, device: schema.Device, recorded_bytes: int | None
) -> list[str]:
    allocator = report["recording"]["allocator"] or "unknown allocator"
    how = "recorded, simulated" if report["recording"]["simulated"] else "recorded"
    requested, reserved = device["peak_requested_bytes"], device["peak_reserved_bytes"]
    complete = report["out_of_memory"] is None
    lines = [
        f"Device {device['index']}, at its peak",
        f"  {'Requested':<52}{format_size(requested):>15}",
        _reserved_row(
            f"Reserved, {_ALLOCATORS.get(allocator, allocator)} ({how})", recorded_bytes, requested
        ),
        _reserved_row("Reserved, treering (simulated)", reserved, requested),
    ]
    if complete and recorded_bytes and reserved and recorded_bytes != reserved:
        difference = format_size(abs(recorded_bytes - reserved))
        direction = "less" if reserved < recorded_bytes else "more"
        lines.append(f"  treering would have reserved {difference} {direction}.")
    return lines


def _comparison_row(allocator: str, fits: bool, reserved_bytes: int, times_ms: list[float]) -> str:
    label = _ALLOCATORS.get(allocator, allocator)
    if not fits:
        return f"  {label:<22}no"
    times = " / ".join(f"{each:,.1f}" for each in times_ms)
    return f"  {label:<22}yes  {format_size(reserved_bytes):>15}   {times}"


def _comparison_lines(report: ReplayReport) -> list[str]:
    recording, memory, driver = report["recording"], report["memory"], report["driver"]
    lines = []
    if recording["peers"] and driver:
        lines += [
            "",
            f"{'Side by side, simulated':<24}Fits {'Peak reserved':>15}   Modelled driver ms",
            _comparison_row(
                "treering",
                report["out_of_memory"] is None,
                memory["peak_reserved_bytes"],
                driver["modelled_ms_by_model"] or [],
            ),
        ]
        lines += [
            _comparison_row(
                peer["allocator"],
                peer["fits"],
                peer["peak_reserved_bytes"],
                peer["modelled_ms_by_model"],
            )
            for peer in recording["peers"]
        ]
    if reason := recording["peers_missing_reason"]:
        lines.append(f"Not compared with PyTorch's allocators: {reason}.")
    return lines


def text(report: ReplayReport) -> str:
    recording = report["recording"]
    lines = [
        f"simulated replay of {recording['file']}",
        f"{_KINDS[recording['kind']]}: {plural(recording['events'], 'event')}, "
        f"{plural(recording['streams'], 'stream')}, {plural(report['generations'], 'generation')}",
    ]
    if recording["live_at_start_bytes"]:
        lines[-1] += f", {format_size(recording['live_at_start_bytes'])} live before it began"
    for device, recorded in zip(report["memory"]["devices"], recording["devices"], strict=True):
        lines += ["", *_device_lines(report, device, recorded["peak_reserved_bytes"])]
    if (driver := report["driver"]) and recording["allocations"]:
        last = f", the last in generation {driver['last_call_generation']}"
        lines += [
            "",
            f"Driver: {plural(sum(driver['calls'].values()), 'call')}"
            f"{last if report['generations'] else ''}; {driver['modelled_ms']:,.1f} ms, modelled; "
            f"{plural(driver['synchronizations'], 'wait')}",
        ]
    lines += [f"Note: {note}" for note in recording["notes"]]
    lines += _comparison_lines(report)
    if report["out_of_memory"]:
        lines += ["", report["out_of_memory"]["message"]]
    return "\n".join(lines)
