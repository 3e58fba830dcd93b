"""Gathers the paths to single blocks into holders, each a growing container or variable."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from treering.diagnosis.facts.evidence import Holder, Purpose, Scope
from treering.diagnosis.holders.paths import ANY_ELEMENT, Path, Step
from treering.diagnosis.introspect.code_owner import Line
from treering.reports.schema import Cause


class Block(NamedTuple):
    """A block whose holder is wanted."""

    size_bytes: int
    generation: int
    origin: int
    line: Line


@dataclass(frozen=True)
class HeldBlock:
    """A block that was found. `tied` has other tensors just as near to it in a graph."""

    block: Block
    path: Path
    cause: Cause | None = None
    tied: tuple[Path, ...] = ()


def _spell(root: str, steps: Sequence[Step], exact: bool = True) -> str:
    return root + "".join(
        step.text if exact or not (step.is_element or step.text[0] == "[") else ANY_ELEMENT
        for step in steps
    )


def _growing_container(path: Path, fan_out: Mapping[int, set[int]]) -> int:
    """How many steps lead to the container on the path that holds the most separate blocks."""
    steps = path.steps
    elements = [index for index, step in enumerate(steps) if step.is_element]
    widest = max(elements, key=lambda index: len(fan_out[steps[index].parent]), default=None)
    if widest is not None and len(fan_out[steps[widest].parent]) > 1:
        return widest
    # A linked list repeats its link.
    texts = [step.text for step in steps]
    return next((n for n in range(1, len(texts)) if texts[n] == texts[n - 1]), len(texts))


def _common_path(paths: Sequence[Path]) -> str:
    """As far as the paths agree, with a star for each subscript that differs."""
    path = paths[0].root.label
    for steps in zip(*(path.steps for path in paths), strict=False):
        texts = {step.text for step in steps}
        if len(texts) > 1 and (ANY_ELEMENT in path or any(text[0] != "[" for text in texts)):
            break
        path += texts.pop() if len(texts) == 1 else ANY_ELEMENT
    return path


def _keys(held_blocks: Sequence[HeldBlock]) -> list[tuple[str, float | None]]:
    """For each held, its container's path and fullness."""
    fan_out: dict[int, set[int]] = defaultdict(set)
    for held in held_blocks:
        for step in held.path.steps:
            fan_out[step.parent].add(step.child)
    described = []
    siblings: dict[tuple[Line, str], set[str]] = defaultdict(set)
    for held in held_blocks:
        label, steps = held.path.root.label, held.path.steps
        is_one_thing = held.path.purpose is Purpose.DECODING_CACHE
        length = 0 if is_one_thing else _growing_container(held.path, fan_out)
        exact, pattern = _spell(label, steps[:length]), _spell(label, steps[:length], exact=False)
        siblings[held.block.line, pattern].add(exact)
        fullness = steps[length].fullness if length < len(steps) else None
        described.append((held.block.line, exact, pattern, fullness))
    # One line that fills a list for each layer is one leak. Two lines and two lists are two.
    return [
        (pattern if len(siblings[line, pattern]) > 1 else exact, fullness)
        for line, exact, pattern, fullness in described
    ]


def _describe(key: str, fullness: float | None, held_blocks: Sequence[HeldBlock]) -> Holder:
    causes: Counter[Cause] = Counter()
    for held in held_blocks:
        causes[held.path.cause or held.cause or "container"] += held.block.size_bytes
    largest = max(held_blocks, key=lambda held: held.block.size_bytes)
    path = largest.path
    spelled = _common_path([held.path for held in held_blocks])
    alternatives = (tied for tied in largest.tied if tied.root != path.root)
    scope = path.root.scope
    # One optimizer's state is bounded. A new optimizer in every generation is not.
    optimizers = {held.path.optimizer for held in held_blocks} - {None}
    has_many_optimizers = len(optimizers) >= max(
        2, len({held.block.generation for held in held_blocks})
    )
    return Holder(
        key,
        " or ".join(dict.fromkeys([spelled, *(_common_path([tied]) for tied in alternatives)])),
        causes.most_common(1)[0][0],
        Scope.LOCAL if scope is Scope.LIBRARY_LOCAL and path.passes_users_object else scope,
        path.root.location(),
        None if has_many_optimizers else path.purpose,
        fullness,
    )


def group_by_holder(held_blocks: Sequence[HeldBlock]) -> dict[Holder, list[Block]]:
    groups: dict[tuple[str, float | None], list[HeldBlock]] = defaultdict(list)
    for key, held in zip(_keys(held_blocks), held_blocks, strict=True):
        groups[key].append(held)
    return {_describe(*key, group): [held.block for held in group] for key, group in groups.items()}
