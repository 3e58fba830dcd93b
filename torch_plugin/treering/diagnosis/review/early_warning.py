"""Decides whether a leak is worth interrupting the job's output for, and takes that back if not."""

from collections.abc import Sequence

from treering.diagnosis.facts.evidence import Scope
from treering.diagnosis.facts.floor import Moment
from treering.diagnosis.judge import growth as judge
from treering.diagnosis.steps import taps
from treering.diagnosis.wording import findings as wording
from treering.reports import schema

# How long the growth must have lasted.
_GENERATIONS = 40
_GENERATIONS_IF_SLOW = 100
_GENERATIONS_IF_DOUBTFUL = 2000
_HARMLESS_STEPS_LEFT = 10_000_000


def is_warranted(growth: judge.Growth, finding: schema.Finding, now: Moment) -> bool:
    steps_left, ramp, holder = finding["steps_left"], growth.main.ramp, growth.main.holder
    if steps_left is None or ramp.rises < judge.SUSTAINED_RISES:
        return False
    if steps_left <= 4 * _GENERATIONS:
        return True
    # These may be the time steps of a first, long forward pass.
    has_yet_to_train = now.trained == 0 and ramp.first_generation <= 2
    may_be_one_turn = (
        holder.cause == "autograd_graph" and has_yet_to_train and taps.optimizer_exists()
    )
    if may_be_one_turn or holder.scope is Scope.LIBRARY_LOCAL or steps_left > _HARMLESS_STEPS_LEFT:
        return ramp.duration >= _GENERATIONS_IF_DOUBTFUL
    is_slow = steps_left > _HARMLESS_STEPS_LEFT // 10
    return ramp.duration >= (_GENERATIONS_IF_SLOW if is_slow else _GENERATIONS)


def retractions(
    warned: schema.Finding, findings: Sequence[schema.Finding]
) -> list[schema.JobWarning]:
    """One, unless a line that was warned about still leaks."""
    lines = {(site["file"], site["line"]) for site in warned["sites"]}
    kinds = {
        finding["kind"]
        for finding in findings
        if any((site["file"], site["line"]) in lines for site in finding["sites"])
    }
    return [] if "leak" in kinds else [wording.levelled_off(warned, "buildup" in kinds)]
