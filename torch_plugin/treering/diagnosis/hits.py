"""Gathers the routes to single blocks into holders, each a growing container or variable."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treering.diagnosis.authors import Line
from treering.diagnosis.evidence import Holder, Purpose, Scope
from treering.diagnosis.routes import ANY_ELEMENT, Route, Step
from treering.schema import Cause


class Block(NamedTuple):
    """A block whose holder is wanted."""

    size_bytes: int
    generation: int
    origin: int
    line: Line


@dataclass(frozen=True)
class Hit:
    """A block that was found. `tied` has other tensors just as near to it in a graph."""

    block: Block
    route: Route
    cause: Cause | None = None
    tied: tuple[Route, ...] = ()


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


def _keys(hits: Sequence[Hit]) -> list[tuple[str, float | None]]:
    """For each hit, its container's path and fullness."""
    fan_out: dict[int, set[int]] = defaultdict(set)
    for hit in hits:
        for step in hit.route.steps:
            fan_out[step.parent].add(step.child)
    described = []
    siblings: dict[tuple[Line, str], set[str]] = defaultdict(set)
    for hit in hits:
        label, steps = hit.route.root.label, hit.route.steps
        is_one_thing = hit.route.purpose is Purpose.DECODING_CACHE
        length = 0 if is_one_thing else _growing_container(hit.route, fan_out)
        exact, pattern = _spell(label, steps[:length]), _spell(label, steps[:length], exact=False)
        siblings[hit.block.line, pattern].add(exact)
        fullness = steps[length].fullness if length < len(steps) else None
        described.append((hit.block.line, exact, pattern, fullness))
    # One line that fills a list for each layer is one leak. Two lines and two lists are two.
    return [
        (pattern if len(siblings[line, pattern]) > 1 else exact, fullness)
        for line, exact, pattern, fullness in described
    ]


def _describe(key: str, fullness: float | None, hits: Sequence[Hit]) -> Holder:
    causes: Counter[Cause] = Counter()
    for hit in hits:
        causes[hit.route.cause or hit.cause or "container"] += hit.block.size_bytes
    largest = max(hits, key=lambda hit: hit.block.size_bytes)
    route = largest.route
    path = _common_path([hit.route for hit in hits])
    alternatives = (tied for tied in largest.tied if tied.root != route.root)
    scope = route.root.scope
    # One optimizer's state is bounded. A new optimizer in every generation is not.
    optimizers = {hit.route.optimizer for hit in hits} - {None}
    has_many_optimizers = len(optimizers) >= max(2, len({hit.block.generation for hit in hits}))
    return Holder(
        key,
        " or ".join(dict.fromkeys([path, *(_common_path([tied]) for tied in alternatives)])),
        causes.most_common(1)[0][0],
        Scope.LOCAL if scope is Scope.LIBRARY_LOCAL and route.passes_users_object else scope,
        route.root.location(),
        None if has_many_optimizers else route.purpose,
        fullness,
    )


def group_by_holder(hits: Sequence[Hit]) -> dict[Holder, list[Block]]:
    groups: dict[tuple[str, float | None], list[Hit]] = defaultdict(list)
    for key, hit in zip(_keys(hits), hits, strict=True):
        groups[key].append(hit)
    return {_describe(*key, group): [hit.block for hit in group] for key, group in groups.items()}
