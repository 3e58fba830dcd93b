"""Sums a recorded step up, in the report's terms. Imports no PyTorch."""

from __future__ import annotations

import linecache
import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from treering.diagnosis.peak import remedies
from treering.diagnosis.peak.categories import category_of, phase_of, without_false_gradients
from treering.diagnosis.peak.facts import Group, Model, Trait
from treering.diagnosis.peak.step import Step, total_bytes
from treering.reports.peak import CATEGORIES, MOST_TENSORS, Part, Phase, Place, Profile, Tensor

if TYPE_CHECKING:
    from treering.plugin.shim import StepSummary

LineOf = Callable[[int], tuple[str, int, str]]

_MOST_PARTS = 500
_MOST_SAMPLES = 240
_LONGEST_SOURCE = 300
# Logits or attention scores that take this much are a better answer than their category.
_TELLING_SHARE = 1 / 3
_GENERATED_MODULE = "GraphModule"
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
_DTYPES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


class Focus(NamedTuple):
    """What takes the most."""

    kind: str
    """A category, "logits", "logits_and_loss" or "attention_scores"."""
    size_bytes: int
    module: str
    """The deepest path, with * for numbers, that has most of it. May be ""."""


class Anatomy(NamedTuple):
    """One moment of a step."""

    categories: dict[str, int]
    phase: Phase | None
    focus: Focus
    tensors: list[Tensor]
    parts: list[Part]
    savings: list[tuple[remedies.Option, int]]
    profile: Profile
    request: Tensor | None
    """The one that was refused."""


def _group(fields: tuple[Any, ...], model: Model) -> Group:
    live_bytes, size_bytes, traits, site, module_id, kind, operation, call, dtype, shape = fields
    if module_id and not traits & Trait.IN_BACKWARD:  # It carries on from a module's result.
        traits |= Trait.IN_MODULE
    return Group(
        live_bytes=live_bytes,
        size_bytes=size_bytes,
        traits=traits,
        site=site,
        module_id=module_id,
        module=model.paths.get((module_id, kind), None if kind == _GENERATED_MODULE else kind),
        operation=operation or "",
        call=call or "",
        dtype=dtype and _DTYPES.get(dtype, dtype.lower()),
        shape=shape,
        category=category_of(traits, call or ""),
    )


def _tensor(group: Group, line_of: LineOf) -> Tensor:
    file, line, function = line_of(group.site)
    source = linecache.getline(file, line).strip()[:_LONGEST_SOURCE]
    return Tensor(
        bytes=group.size_bytes,
        shape=None if group.shape is None else list(group.shape),
        dtype=group.dtype,
        category=group.category,
        module=group.module,
        operation=group.operation or None,
        site=Place(file=file, line=line, function=function, source=source) if line else None,
    )


def _largest_tensors(live: list[Group], line_of: LineOf) -> list[Tensor]:
    tensors: list[Tensor] = []
    for group in sorted(live, key=lambda group: -group.size_bytes):
        if len(tensors) == MOST_TENSORS or not group.size_bytes:
            break
        count = min(group.live_bytes // group.size_bytes, MOST_TENSORS - len(tensors))
        tensors += (_tensor(group, line_of) for _ in range(count))
    return tensors


def _parts(live: list[Group]) -> list[Part]:
    sizes = Counter[tuple[str, str | None, str | None]]()
    for group in live:
        sizes[group.category, group.module, group.operation or None] += group.live_bytes
    for key, size_bytes in sizes.most_common()[_MOST_PARTS:]:
        sizes[key] -= size_bytes
        sizes[key[0], None, None] += size_bytes
    categories = {str(category): category for category in CATEGORIES}
    return [
        Part(bytes=size_bytes, category=categories[category], module=module, operation=operation)
        for (category, module, operation), size_bytes in (+sizes).most_common()
    ]


def _home(groups: set[Group]) -> str:
    sizes = Counter[str]()
    for group in groups:
        names = _NUMBER.sub("*", group.module or "").split(".")
        for depth in range(len(names)):
            sizes[".".join(names[: depth + 1])] += group.live_bytes
    all_bytes = total_bytes(groups)
    home = max((path for path in sizes if 2 * sizes[path] > all_bytes), key=len, default="")
    return "" if home == "*" else home


def _focus(step: Step, categories: dict[str, int]) -> Focus:
    telling = {
        "logits_and_loss" if step.losses else "logits": step.logits,
        "attention_scores": step.attention_scores,
    }
    kind, groups = max(telling.items(), key=lambda item: total_bytes(item[1]))
    if total_bytes(groups) <= sum(categories.values()) * _TELLING_SHARE:
        kind = max(categories, key=categories.__getitem__)
        groups = step.of(kind)
    return Focus(kind, total_bytes(groups), _home(groups))


def _profile(summary: StepSummary, groups: list[Group]) -> Profile:
    columns = [CATEGORIES.index(group.category) for group in groups]
    samples = summary.profile(columns, len(CATEGORIES), _MOST_SAMPLES)
    return Profile(
        categories={
            category: [sizes[column] for sizes, _ in samples]
            for column, category in enumerate(CATEGORIES)
        },
        phases=[(newest >= 0 and phase_of(groups[newest].traits)) or "" for _, newest in samples],
    )


def dissect(summary: StepSummary, model: Model, line_of: LineOf, *, is_finished: bool) -> Anatomy:
    groups = without_false_gradients([_group(fields, model) for fields in summary.groups()])
    step = Step(groups, model, summary.peak_if_scaled, is_finished=is_finished)
    live = [group for group in groups if group.live_bytes]
    categories: dict[str, int] = {name: total_bytes(step.of(name)) for name in CATEGORIES}
    newest = groups[index] if (index := summary.newest_group()) >= 0 else None
    return Anatomy(
        categories=categories,
        phase=phase_of(newest.traits) if newest else None,
        focus=_focus(step, categories),
        tensors=_largest_tensors(live, line_of),
        parts=_parts(live),
        savings=[(each, step.peak_bytes - each.peak_bytes) for each in remedies.remedies(step)],
        profile=_profile(summary, groups),
        request=_tensor(newest, line_of) if newest and newest.traits & Trait.REFUSED else None,
    )
