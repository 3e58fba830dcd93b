"""Finds who holds a sample of blocks. It runs none of the job's code, and returns only text."""

import contextlib
import functools
import gc
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from treering.diagnosis import modules, objects, roots, tensors
from treering.diagnosis.authors import Line
from treering.diagnosis.evidence import Holder, Purpose, Scope
from treering.diagnosis.routes import ANY_ELEMENT, Route, Routes, Step
from treering.schema import Cause

_TIME_LIMIT_SECONDS = 1.5
_NATIVE = Holder("native code", "native code", "native")


class Block(NamedTuple):
    """A block whose holder is wanted."""

    size_bytes: int
    generation: int
    origin: int
    line: Line


@dataclass(frozen=True)
class _Hit:
    block: Block
    route: Route
    cause: Cause | None = None
    tied: tuple[Route, ...] = ()


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A collection would run finalizers, and free the cycles that are being looked for."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _hits(
    shim: Any, blocks: dict[int, Block], deadline: float, is_thorough: bool
) -> Iterator[_Hit]:
    """Removes from `blocks` each one that it finds."""
    everything = gc.get_objects() if is_thorough else []
    starts = roots.gather(shim, with_library_globals=is_thorough)
    wanted = [*tensors.HOLDING_TYPES, torch.nn.Module]
    found, parents = shim.reach(starts.tiers, starts.namespaces, wanted, everything)
    routes = Routes(shim, starts, found, parents)
    names_in_hooks = functools.cache(lambda: modules.names_used_by_hooks(found))
    others = []
    for index, value in enumerate(found):
        if not blocks or time.thread_time() > deadline:
            return
        for extent in tensors.extents(value):
            if block := blocks.pop(extent.block_address, None):
                is_view = 2 * extent.size_bytes <= block.size_bytes
                route = routes.to(index)
                cause: Cause | None = "hook" if route.last_name in names_in_hooks() else None
                yield _Hit(block, route, "view" if is_view else cause)
        if tensors.is_tensor(value):
            others.append((index, value))
    for index, tensor in others:
        for extent in tensors.extents(tensors.gradient_of(tensor)):
            if block := blocks.pop(extent.block_address, None):
                route = routes.to(index)
                purpose = Purpose.MODEL_STATE if objects.is_a(tensor, torch.nn.Parameter) else None
                yield _Hit(block, replace(route, purpose=purpose))
    for extent, sources in tensors.kept_by_graphs(others, deadline):
        if block := blocks.pop(extent.block_address, None):
            nearest, *tied = (routes.to(index) for index in sources)
            yield _Hit(block, nearest, "autograd_graph", tuple(tied))
        if not blocks:
            return


def _spell(root: str, steps: Sequence[Step], exact: bool = True) -> str:
    return root + "".join(
        step.text if exact or not (step.is_element or step.text[0] == "[") else ANY_ELEMENT
        for step in steps
    )


def _growing_container(route: Route, fan_out: Mapping[int, set[int]]) -> int:
    """How many steps lead to the container on the route that holds the most separate blocks."""
    steps = route.steps
    elements = [index for index, step in enumerate(steps) if step.is_element]
    widest = max(elements, key=lambda index: len(fan_out[steps[index].parent]), default=None)
    if widest is not None and len(fan_out[steps[widest].parent]) > 1:
        return widest
    # A linked list repeats its link.
    texts = [step.text for step in steps]
    return next((n for n in range(1, len(texts)) if texts[n] == texts[n - 1]), len(texts))


def _common_path(routes: Sequence[Route]) -> str:
    """As far as the routes agree, with a star for each subscript that differs."""
    path = routes[0].root.label
    for steps in zip(*(route.steps for route in routes), strict=False):
        texts = {step.text for step in steps}
        if len(texts) > 1 and (ANY_ELEMENT in path or any(text[0] != "[" for text in texts)):
            break
        path += texts.pop() if len(texts) == 1 else ANY_ELEMENT
    return path


def _keys(hits: Sequence[_Hit]) -> list[tuple[str, float | None]]:
    """For each hit, its container's path and fullness."""
    fan_out: dict[int, set[int]] = defaultdict(set)
    for hit in hits:
        for step in hit.route.steps:
            fan_out[step.parent].add(step.child)
    described = []
    siblings: dict[tuple[Line, str], set[str]] = defaultdict(set)
    for hit in hits:
        label, steps = hit.route.root.label, hit.route.steps
        length = _growing_container(hit.route, fan_out)
        exact, pattern = _spell(label, steps[:length]), _spell(label, steps[:length], exact=False)
        siblings[hit.block.line, pattern].add(exact)
        fullness = steps[length].fullness if length < len(steps) else None
        described.append((hit.block.line, exact, pattern, fullness))
    # One line that fills a list for each layer is one leak. Two lines and two lists are two.
    return [
        (pattern if len(siblings[line, pattern]) > 1 else exact, fullness)
        for line, exact, pattern, fullness in described
    ]


def _describe(key: str, fullness: float | None, hits: Sequence[_Hit]) -> Holder:
    causes: Counter[Cause] = Counter()
    for hit in hits:
        causes[hit.route.cause or hit.cause or "container"] += hit.block.size_bytes
    largest = max(hits, key=lambda hit: hit.block.size_bytes)
    route = largest.route
    path = _common_path([hit.route for hit in hits])
    alternatives = (tied for tied in largest.tied if tied.root != route.root)
    scope = route.root.scope
    return Holder(
        key,
        " or ".join(dict.fromkeys([path, *(_common_path([tied]) for tied in alternatives)])),
        causes.most_common(1)[0][0],
        Scope.LOCAL if scope is Scope.LIBRARY_LOCAL and route.passes_users_object else scope,
        route.root.location(),
        route.purpose,
        fullness,
    )


def _may_be_growing(unfound: Collection[Block], hits: Sequence[_Hit]) -> bool:
    """False if all that is left is a one-off beside what was found, such as cuBLAS's workspace."""
    origins = {block.origin for block in unfound}
    generations = {(block.origin, block.generation) for block in unfound}
    return len(generations) > len(origins) or not origins <= {hit.block.origin for hit in hits}


def _blocks_by_holder(shim: Any, blocks: dict[int, Block]) -> dict[Holder, list[Block]]:
    deadline = time.thread_time() + _TIME_LIMIT_SECONDS
    hits = list(_hits(shim, blocks, deadline, is_thorough=False))
    if _may_be_growing(blocks.values(), hits) and time.thread_time() < deadline:
        hits += _hits(shim, blocks, deadline, is_thorough=True)

    groups: dict[tuple[str, float | None], list[_Hit]] = defaultdict(list)
    for key, hit in zip(_keys(hits), hits, strict=True):
        groups[key].append(hit)
    held = {_describe(*key, group): [hit.block for hit in group] for key, group in groups.items()}
    # Some nodes hide what they keep, so a graph that holds other blocks is the likeliest holder.
    graphs = (holder for holder in held if holder.cause == "autograd_graph")
    remainder = max(graphs, key=lambda holder: len(held[holder]), default=_NATIVE)
    if time.thread_time() < deadline or remainder is not _NATIVE:
        held.setdefault(remainder, []).extend(blocks.values())
    return held


def _shares(held: Mapping[Holder, Sequence[Block]]) -> dict[Holder, float]:
    """Of one origin. A holder whose blocks are all of one generation is not growing."""
    spans = {holder: len({block.generation for block in held[holder]}) for holder in held}
    least = min(2, max(spans.values()))
    sizes = {
        holder: sum(block.size_bytes for block in blocks)
        for holder, blocks in held.items()
        if spans[holder] >= least
    }
    return {holder: size_bytes / sum(sizes.values()) for holder, size_bytes in sizes.items()}


def search(shim: Any, blocks: Mapping[int, Block]) -> dict[int, dict[Holder, float]]:
    """For each origin among the blocks, which come by address, its holders' shares of the bytes.

    An origin is left out if time ran out before any of its blocks was found.
    """
    with _collector_paused(), tensors.undisturbed():
        held = _blocks_by_holder(shim, dict(blocks))
    by_origin: dict[int, dict[Holder, list[Block]]] = defaultdict(lambda: defaultdict(list))
    for holder, its_blocks in held.items():
        for block in its_blocks:
            by_origin[block.origin][holder].append(block)
    return {origin: _shares(holders) for origin, holders in by_origin.items()}
