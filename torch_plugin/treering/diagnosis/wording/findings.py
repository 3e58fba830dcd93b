"""Puts what was found into words: findings, advice, warnings and the summary."""

import os
from collections.abc import Sequence

from treering.base.units import format_size, plural
from treering.diagnosis.facts.evidence import Purpose
from treering.diagnosis.facts.floor import Ramp
from treering.diagnosis.introspect import statements
from treering.diagnosis.judge import growth as judge
from treering.reports import schema

_MOST_SITES = 8

_ADVICE: dict[schema.Cause, str] = {
    "container": "Keep it off the device with .item() or .detach().cpu(), or bound or clear the "
    "container.",
    "autograd_graph": "Keep a value without its history: .detach() or .item() it, or compute it "
    "under torch.no_grad().",
    "view": "A slice keeps the whole tensor that it was cut from. Keep a copy of the slice: "
    ".clone(), .cpu() or .item().",
    "concatenation": "Each step makes a larger copy. Collect the pieces on the host with "
    ".detach().cpu(), and join them once after the loop.",
    "hook": "Remove the hook when it has served, with handle.remove(), or have it keep "
    ".detach().cpu() copies.",
    "cache": "Bound the cache with maxsize, call cache_clear(), or cache host tensors.",
    "traceback": "A stored exception keeps every variable of its frames. Store str(error) or "
    "traceback.format_exc() instead.",
    "reference_cycle": "Only the garbage collector frees a cycle, and it does not see device "
    "memory. Break the cycle with del or weakref, or call gc.collect() now and then.",
    "native": "No Python object refers to this memory. Look for an extension that keeps tensors, "
    "a torch.cuda.caching_allocator_alloc without its delete, or CUDA graphs that are never freed.",
    "unknown": "Find where the result of this line is kept, and keep .item() or .detach().cpu() "
    "instead.",
}
_DECODING_ADVICE = (
    "This is a model's cache of keys and values, which grows with the sequence. Start a new cache "
    "for each sequence, and limit the length."
)
_DATASET_ADVICE = (
    "The dataset keeps what it puts on the device. Return host tensors from __getitem__, in a copy "
    "of the record, and move each batch to the device in the loop."
)
_DETAILS: dict[schema.Cause, str] = {
    "autograd_graph": "through its autograd graph",
    "view": "through views of larger tensors",
    "concatenation": "one tensor that keeps growing",
    "hook": "filled by a hook",
    "reference_cycle": "unreachable, and waiting for the garbage collector",
    "native": "no Python object refers to it",
}


def location(site: schema.Site) -> str:
    return f"{os.path.basename(site['file'])}:{site['line']}"


def _advice(part: judge.Part, cause: schema.Cause) -> str:
    if part.holder.purpose is Purpose.DECODING_CACHE:
        return _DECODING_ADVICE
    if cause == "container" and part.holder.purpose is Purpose.DATASET:
        return _DATASET_ADVICE
    return _ADVICE[cause]


def finding(growth: judge.Growth, generation: int, free_bytes: int | None) -> schema.Finding:
    """`free_bytes` is what the device has left at the peak of a turn."""
    main = growth.main
    cause = main.holder.cause
    if main.is_one_growing_block and cause in ("container", "view", "unknown"):
        cause = "concatenation"
    is_leak, rate = growth.kind == "leak", growth.bytes_per_generation
    was_released = not is_leak and main.ramp is main.floor.longest_release
    first, last = main.ramp.first_generation, main.ramp.last_generation
    if was_released:
        first = main.floor.first_released_generation
        last = main.floor.last_released_generation
        if 2 * main.floor.height >= main.ramp.rises:  # It is building up once more.
            last = max(last, main.floor.rises[-1].moment.generation)
    elif is_leak and generation - last <= 2:
        last = generation  # The newest blocks are too young to have been counted.
    # A tensor that is copied as it grows is there twice at the peak.
    filling_rate = growth.occupied_bytes_per_generation * (1 + main.is_one_growing_block)
    by_line = ((part.trend.line, part.retained_bytes) for part in growth.parts)
    return schema.Finding(
        kind=growth.kind,
        bytes_per_generation=max(1, round(rate)),
        first_generation=first,
        last_generation=last,
        retained_bytes=growth.retained_bytes,
        releases=0 if is_leak else max(1, main.floor.release_count),
        steps_left=int(free_bytes / filling_rate) if is_leak and free_bytes is not None else None,
        device=main.trend.device,
        sites=statements.sites(by_line, _MOST_SITES),
        holder=main.holder.path,
        holder_detail=", ".join(filter(None, (main.holder.location, _DETAILS.get(cause)))),
        cause=cause,
        advice=_advice(main, cause),
    )


def finding_in_brief(found: schema.Finding) -> str:
    text = f"{format_size(found['bytes_per_generation'])} per step"
    text += f" since step {found['first_generation']}"
    if found["sites"]:
        text += f", allocated at {location(found['sites'][0])}"
    return text if found["cause"] == "unknown" else f"{text}, held by {found['holder']}"


def summary(verdict: schema.Verdict, findings: Sequence[schema.Finding], generations: int) -> str:
    if verdict == "clean":
        return f"Memory was bounded over {plural(generations, 'step')}."
    if verdict != "inconclusive":
        largest = next(found for found in findings if found["kind"] == verdict)
        what = "was still growing" if verdict == "leak" else "built up before being released"
        return f"Memory {what}: {finding_in_brief(largest)}."
    return (
        f"Too few steps to tell: {generations}. Run at least {judge.ENOUGH_GENERATIONS} "
        "of them, or call treering.step() once in each turn of a loop that has no optimizer, "
        "DataLoader or module call."
    )


def levelled_off(warned: schema.Finding, was_released: bool) -> schema.JobWarning:
    outcome = "was later released" if was_released else "has levelled off"
    return schema.JobWarning(
        kind="growth_levelled_off",
        message=f"The growth that was reported during the run ({finding_in_brief(warned)}) "
        f"{outcome}.",
        sites=warned["sites"],
        figures={"warned_at_generation": warned["last_generation"]},
    )


def _growth_warning(kind: schema.WarningKind, ramp: Ramp, text: str) -> schema.JobWarning:
    rate = round(ramp.bytes_per_generation)
    return schema.JobWarning(
        kind=kind,
        message=text.format(f"{format_size(rate)} per step since step {ramp.first_generation}"),
        sites=[],
        figures={"bytes_per_generation": rate, "first_generation": ramp.first_generation},
    )


def outside_growth(ramp: Ramp) -> schema.JobWarning:
    return _growth_warning(
        "outside_allocator_growth",
        ramp,
        "Device memory outside the allocator has grown by {}. It is not in tensors: look for a "
        "library that calls cudaMalloc, new CUDA graphs or kernels, or another process.",
    )


def host_growth(ramp: Ramp) -> schema.JobWarning:
    return _growth_warning(
        "host_growth",
        ramp,
        "The host heap has grown by {}. This is RAM, not device memory: look for host tensors "
        "that are kept, or a sum such as `total += loss` that keeps every step's autograd graph.",
    )


def cuda_in_workers(
    sites: list[schema.Site], workers: int, forked_after_cuda: bool
) -> schema.JobWarning:
    where = f"at {location(sites[0])}" if sites else "as the dataset arrived with CUDA tensors"
    consequence = (
        "A forked worker cannot use CUDA, and a spawned one pays"
        if forked_after_cuda
        else "Each pays"
    )
    return schema.JobWarning(
        kind="cuda_in_dataloader_worker",
        message=f"{plural(workers, 'DataLoader worker')} used CUDA {where}. {consequence} for a "
        "CUDA context of several hundred MiB, whatever the batch size. Return CPU tensors from the "
        "dataset and move each batch to the device in the main process, or set num_workers=0.",
        sites=sites,
        figures={"workers": workers},
    )
