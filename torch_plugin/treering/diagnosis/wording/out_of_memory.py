"""Says why memory ran out."""

from collections.abc import Sequence

from treering.base.units import format_size
from treering.diagnosis.facts.shortage import Shortage
from treering.diagnosis.wording.findings import in_brief, location
from treering.reports import schema

_SITES_NAMED = 3


def _largest_sites(sites: Sequence[schema.Site]) -> str:
    lines = (
        f"\n  {format_size(site['live_bytes'])} at {location(site)}  {site['source']}"
        for site in sites[:_SITES_NAMED]
    )
    return f" The largest live sites:{''.join(lines)}" if sites else ""


def explain(
    cause: schema.OutOfMemoryCause,
    shortage: Shortage,
    leaks: Sequence[schema.Finding],
    sites: Sequence[schema.Site],
) -> str:
    if cause == "leak":
        return "A leak filled the device:" + "".join(
            f"\n  {format_size(leak['retained_bytes'])} so far, {in_brief(leak)}."
            f"\n  Fix: {leak['advice']}"
            for leak in leaks[:_SITES_NAMED]
        )
    if cause == "stranded":
        unused = format_size(shortage.unused_bytes)
        if 2 * shortage.unused_in_pools_bytes > shortage.unused_bytes:
            return (
                f"{unused} is free but stranded, {format_size(shortage.unused_in_pools_bytes)} of "
                "it in the pools of CUDA graphs or MemPools, which serve nothing else. Let graphs "
                "share a pool, or delete those that are no longer replayed."
            )
        return (
            f"{unused} is free but stranded in partly used pages, between tensors that are still "
            "alive. Allocate long-lived tensors together and early, or free or re-create the ones "
            f"left among temporary ones.{_largest_sites(sites)}"
        )
    if cause == "outside_allocator":
        return (
            f"The memory went outside this allocator: of {format_size(shortage.total_bytes)}, "
            f"{format_size(shortage.outside_bytes)} is in CUDA contexts, libraries or other "
            f"processes, and {format_size(shortage.reserved_bytes)} in the allocator. Check "
            "nvidia-smi for other processes, and for DataLoader workers that use CUDA."
        )
    allowed = format_size(shortage.allowed_bytes)
    return (
        f"The step is too large: {format_size(shortage.live_bytes)} was live, and "
        f"{format_size(shortage.request_bytes)} more does not fit in {allowed}."
    )
