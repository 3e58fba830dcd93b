"""Says why memory ran out. Works on figures alone, and imports no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

from treering.base.units import format_size
from treering.diagnosis.wording import findings as wording
from treering.reports import schema

# So much outside the allocator is normal: the context, kernels and library handles.
_USUAL_OUTSIDE_BYTES = 1 << 30
# A smaller part of the device than this is not to blame, even if it would just have sufficed.
_NOTABLE_SHARE = 0.1
_SITES_NAMED = 3


@dataclass(frozen=True)
class Shortage:
    """The device when a request failed."""

    request_bytes: int
    """0 if it was not the allocator's request, but the driver's or a library's."""
    total_bytes: int
    free_bytes: int
    limit_bytes: int | None
    reserved_bytes: int
    live_bytes: int
    unused_bytes: int
    unused_in_pools_bytes: int
    sites: list[schema.Site]
    sustained_leaks: Sequence[schema.Finding]
    recent_growth: Sequence[schema.Finding]

    @property
    def outside_bytes(self) -> int:
        return max(0, self.total_bytes - self.free_bytes - self.reserved_bytes)

    @property
    def leaks(self) -> Sequence[schema.Finding]:
        return self.recent_growth or self.sustained_leaks


def cause_of(shortage: Shortage) -> schema.OutOfMemoryCause:
    """The largest thing without which the request would have been met."""
    allowed_bytes = shortage.limit_bytes or shortage.total_bytes
    below_limit_bytes = allowed_bytes - shortage.reserved_bytes
    lacking_bytes = shortage.request_bytes - min(shortage.free_bytes, below_limit_bytes)
    notable_bytes = _NOTABLE_SHARE * allowed_bytes
    leaked_bytes = sum(leak["retained_bytes"] for leak in shortage.leaks)
    usual_bytes = min(_USUAL_OUTSIDE_BYTES, notable_bytes)

    blamed: dict[schema.OutOfMemoryCause, float] = {}
    is_real_leak = bool(shortage.sustained_leaks) or leaked_bytes >= notable_bytes
    if is_real_leak and leaked_bytes >= lacking_bytes:
        blamed["leak"] = leaked_bytes
    if shortage.unused_bytes >= max(lacking_bytes, notable_bytes):
        blamed["stranded"] = shortage.unused_bytes
    excess_bytes = shortage.outside_bytes - usual_bytes
    if shortage.request_bytes <= below_limit_bytes and excess_bytes >= max(1, lacking_bytes):
        blamed["outside_allocator"] = excess_bytes
    fallback: schema.OutOfMemoryCause = (
        "step_too_large" if shortage.request_bytes else "outside_allocator"
    )
    return max(blamed, key=blamed.__getitem__, default=fallback)


def _largest_sites(sites: Sequence[schema.Site]) -> str:
    lines = (
        f"\n  {format_size(site['live_bytes'])} at {wording.location(site)}  {site['source']}"
        for site in sites[:_SITES_NAMED]
    )
    return f" The largest live sites:{''.join(lines)}" if sites else ""


def explain(cause: schema.OutOfMemoryCause, shortage: Shortage) -> str:
    if cause == "leak":
        return "A leak filled the device:" + "".join(
            f"\n  {format_size(leak['retained_bytes'])} so far, {wording.finding_in_brief(leak)}."
            f"\n  Fix: {leak['advice']}"
            for leak in shortage.leaks[:_SITES_NAMED]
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
            f"left among temporary ones.{_largest_sites(shortage.sites)}"
        )
    if cause == "outside_allocator":
        return (
            f"The memory went outside this allocator: of {format_size(shortage.total_bytes)}, "
            f"{format_size(shortage.outside_bytes)} is in CUDA contexts, libraries or other "
            f"processes, and {format_size(shortage.reserved_bytes)} in the allocator. Check "
            "nvidia-smi for other processes, and for DataLoader workers that use CUDA."
        )
    allowed = format_size(shortage.limit_bytes or shortage.total_bytes)
    return (
        f"The step is too large: {format_size(shortage.live_bytes)} was live, and "
        f"{format_size(shortage.request_bytes)} more does not fit in {allowed}. Use a smaller "
        "batch, gradient accumulation, mixed precision or activation checkpointing."
        f"{_largest_sites(shortage.sites)}"
    )
