"""Decides what is a leak or a buildup. Works on series alone, and imports no PyTorch.

A false alarm costs more than a miss, so growth has to be sustained, not slowing, larger than the
series' own noise, and not explained by its holder or by inputs that are themselves growing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from treering.diagnosis.facts.evidence import Holder, Purpose, Scope, Trend
from treering.diagnosis.facts.floor import Floor, Moment, Ramp, measure
from treering.reports.schema import Verdict

Kind = Literal["leak", "buildup"]

LEAST_GENERATIONS = 10
"""For calling a run clean."""
ENOUGH_GENERATIONS = 20
"""For any verdict."""
SUSPECT_RISES = 4
SUSTAINED_RISES = 12
_BUILDUP_RISES = 26
RISES_AT_OUT_OF_MEMORY = 3
_EVEN = 0.75
_VERY_EVEN = 0.9
_GAIN_OVER_FALL = 6
_GAIN_OVER_SWING = 10
_ALIGNMENT_BYTES = 512
# An evaluation after training may gather this much, such as its predictions, and keep it.
_SMALL_RESULTS_BYTES = 256 << 10

UNKNOWN_HOLDER = Holder("", "not found", "unknown")


@dataclass(frozen=True)
class Part:
    """One origin's growth under one holder."""

    kind: Kind
    trend: Trend
    ramp: Ramp
    floor: Floor
    holder: Holder = UNKNOWN_HOLDER
    share: float = 1.0

    @property
    def bytes_per_generation(self) -> float:
        return self.ramp.bytes_per_generation * self.share

    @property
    def retained_bytes(self) -> int:
        return round(self.ramp.gained_bytes * self.share)

    @property
    def is_gone(self) -> bool:
        """Whether it has been freed since the last survey."""
        return self.trend.live_bytes < self.ramp.gained_bytes / 2

    @property
    def is_one_growing_block(self) -> bool:
        return self.floor is self.trend.all_bytes


@dataclass(frozen=True)
class Growth:
    """The parts that share a holder, largest first."""

    parts: Sequence[Part]

    @property
    def main(self) -> Part:
        return self.parts[0]

    @property
    def kind(self) -> Kind:
        return self.main.kind

    @property
    def bytes_per_generation(self) -> float:
        return sum(part.bytes_per_generation for part in self.parts)

    @property
    def occupied_bytes_per_generation(self) -> float:
        """A block takes at least its alignment, so that scalars fill a device 128 times faster."""
        blocks = sum(
            part.share * part.ramp.gain / part.ramp.duration
            for part in self.parts
            if not part.is_one_growing_block
        )
        return max(self.bytes_per_generation, blocks * _ALIGNMENT_BYTES)

    @property
    def retained_bytes(self) -> int:
        return sum(part.retained_bytes for part in self.parts)


def _is_going_on(ramp: Ramp) -> bool:
    return ramp.pause <= max(3, 2 * ramp.longest_recent_gap, ramp.duration / 10)


def _is_sustained(ramp: Ramp, now: Moment) -> bool:
    run = now.trained if ramp.in_training else now.generation
    if ramp.rises >= SUSTAINED_RISES:
        is_slowing = ramp.late_to_early < 0.5 and ramp.evenness < _EVEN
        return ramp.duration >= min(run / 10, 100) and not is_slowing
    # A few rises are a leak only if they are regular and span the run, like one in each epoch.
    if ramp.rises < SUSPECT_RISES or ramp.duration < max(run / 2, ENOUGH_GENERATIONS):
        return False
    is_regular = ramp.evenness >= _VERY_EVEN or ramp.rises > SUSPECT_RISES + 1
    return is_regular and 0.5 <= ramp.late_to_early <= 3


def _exceeds_noise(ramp: Ramp, floor: Floor) -> bool:
    """A series that wanders can end high by chance, but hardly in a straight line."""
    if ramp.gain > _GAIN_OVER_FALL * floor.largest_fall:
        return True
    if ramp.rises >= _BUILDUP_RISES:
        return ramp.evenness >= _EVEN
    # As when a list is cleared in every epoch, and something from each stays.
    return ramp.evenness >= _VERY_EVEN and floor.release_count >= ramp.rises - 1


def sustained_growth(floor: Floor, now: Moment) -> Ramp | None:
    """The series' growth, if it is of the kind that does not stop by itself."""
    if floor.height < SUSPECT_RISES:
        return None
    rises, released = floor.rises, floor.longest_release
    if released is not None:
        # What was released before will be again, so only what survived a release counts.
        release = floor.last_release_moment
        usual = released.last_generation - released.first_generation + 1
        if now.generation - release.generation <= 3 * usual + released.pause:
            rises, now = [rise for rise in rises if rise.moment < release], release
    ramp = measure(rises, now)
    if ramp is None:
        return None
    is_real = _exceeds_noise(ramp, floor) and _is_going_on(ramp) and _is_sustained(ramp, now)
    return ramp if is_real else None


def _recent_growth(floor: Floor, now: Moment, least_rises: int) -> Ramp | None:
    """Any growth that is going on, however short or uneven."""
    ramp = measure(floor.rises, now) if floor.height >= least_rises else None
    if ramp is None or ramp.rises < least_rises or ramp.bytes_per_generation <= 0:
        return None
    return ramp if _is_going_on(ramp) else None


def _released_growth(floor: Floor) -> Ramp | None:
    ramp = floor.longest_release
    if ramp is None or ramp.rises < _BUILDUP_RISES or ramp.bytes_per_generation <= 0:
        return None
    # A buffer that filled, and stayed full for long before it went, was bounded.
    return ramp if ramp.pause <= ramp.duration / (2 if ramp.in_training else 0.1) else None


def _most_rises(floor: Floor) -> int:
    released = floor.longest_release
    return max(floor.height, released.rises if released else 0)


def count_grows(trend: Trend) -> bool:
    """Whether more blocks, rather than larger ones, explain the rises of its bytes."""
    counted = _most_rises(trend.block_count)
    return counted >= SUSTAINED_RISES or 2 * counted >= _most_rises(trend.all_bytes)


def rises_of(trend: Trend) -> int:
    """How often it has risen without falling back."""
    return (trend.block_count if count_grows(trend) else trend.all_bytes).height


def is_worth_judging(trend: Trend) -> bool:
    """False for nearly every origin of a healthy job."""
    return max(_most_rises(trend.block_count), _most_rises(trend.all_bytes)) >= SUSPECT_RISES


def _without_churn(ramp: Ramp, trend: Trend) -> Ramp:
    """Where the origin's bytes swing widely, its count of blocks gives the better rate."""
    gained_bytes = round(ramp.gain * trend.kept_block_bytes)
    if not 0 < gained_bytes < _GAIN_OVER_SWING * trend.all_bytes.largest_fall:
        return ramp
    rate = gained_bytes / ramp.duration
    return replace(ramp, bytes_per_generation=rate, gained_bytes=gained_bytes)


def _parts_of(trend: Trend, now: Moment, out_of_memory: bool) -> Iterator[Part]:
    floor = trend.block_count if count_grows(trend) else trend.all_bytes
    if out_of_memory:
        growing = _recent_growth(floor, now, RISES_AT_OUT_OF_MEMORY)
    else:
        growing = sustained_growth(floor, now)
    if growing is not None and floor is trend.block_count:
        growing = _without_churn(growing, trend)
    if growing is not None and growing.bytes_per_generation > 0:
        yield Part("leak", trend, growing, floor)
    elif (released := _released_growth(floor)) is not None:
        yield Part("buildup", trend, released, floor)


def _feeds_itself(trend: Trend) -> bool:
    """Whether the statement's result is held under a name that it also reads."""
    names = (re.findall(r"[^\W\d]\w*", holder.path) for holder in trend.holders)
    return any(found and found[-1] in trend.operands for found in names)


def _is_accumulation(part: Part, reshaped: Sequence[Part]) -> bool:
    """Tells `x = cat([x, new])` from inputs that get longer, which make many tensors grow."""
    trend = part.trend
    others = sum(
        other.bytes_per_generation
        for other in reshaped
        if other.trend is not trend and not other.trend.concatenates
    )
    evidence = trend.concatenates + _feeds_itself(trend)
    if evidence == 2:
        together = sum(other.bytes_per_generation for other in reshaped if other.trend.concatenates)
        return others <= 4 * max(together, part.bytes_per_generation)
    return evidence == 1 and not others


def _in_view_of_holder(part: Part, now: Moment, room_bytes: float) -> Part | None:
    """Drops or demotes growth that its holder explains."""
    holder, ramp = part.holder, part.ramp
    if holder.purpose is Purpose.MODEL_STATE:
        return None
    if holder.fullness and part.trend.bytes_at_search / holder.fullness <= room_bytes:
        return None
    if part.kind == "leak" and room_bytes > 0:
        # A function's variables go when it returns. That ends a leak, and does not excuse it.
        is_final_pass = not ramp.in_training and 2 * ramp.duration < now.generation
        was_let_go = holder.scope in (Scope.GLOBAL, Scope.LIBRARY_LOCAL) or is_final_pass
        are_results = is_final_pass and now.trained and ramp.gained_bytes < _SMALL_RESULTS_BYTES
        if (part.is_gone and was_let_go) or are_results or holder.purpose is Purpose.DECODING_CACHE:
            if ramp.rises < _BUILDUP_RISES:
                return None
            part = replace(part, kind="buildup")
    return None if part.kind == "buildup" and holder.scope is Scope.LIBRARY_LOCAL else part


def judge(trends: Iterable[Trend], now: Moment, room_bytes: float) -> list[Growth]:
    """The leaks and buildups, largest first. `room_bytes` is 0 if memory has just run out."""
    trends = list(trends)
    parts = [part for trend in trends for part in _parts_of(trend, now, room_bytes <= 0)]
    reshaped = [part for part in parts if part.is_one_growing_block and part.kind == "buildup"]
    growing = [
        Part("leak", trend, ramp, trend.all_bytes)
        for trend in trends
        if trend.all_bytes.height >= RISES_AT_OUT_OF_MEMORY and not count_grows(trend)
        if (ramp := _recent_growth(trend.all_bytes, now, RISES_AT_OUT_OF_MEMORY))
    ]

    groups: dict[object, list[Part]] = {}
    for part in parts:
        if part.is_one_growing_block:
            # The last few values of a noisy series rise by chance, and are no companions.
            alike = [each for each in growing if 2 * each.ramp.rises >= part.ramp.rises]
            if not _is_accumulation(part, alike if part.kind == "leak" else reshaped):
                continue
        for holder, share in (part.trend.holders or {UNKNOWN_HOLDER: 1.0}).items():
            held = _in_view_of_holder(replace(part, holder=holder, share=share), now, room_bytes)
            if held is not None:
                groups.setdefault((held.kind, holder.key or part.trend.line), []).append(held)
    found = [
        Growth(sorted(group, key=lambda part: -part.bytes_per_generation))
        for group in groups.values()
    ]
    return sorted(found, key=lambda growth: -growth.bytes_per_generation)


def verdict(found: Sequence[Growth], trends: Iterable[Trend], now: Moment) -> Verdict:
    if found:
        return "leak" if any(growth.kind == "leak" for growth in found) else "buildup"
    if now.generation < LEAST_GENERATIONS:
        return "inconclusive"
    if now.generation + 1 < ENOUGH_GENERATIONS and any(
        _recent_growth(trend.block_count, now, SUSPECT_RISES)
        or (trend.concatenates and _recent_growth(trend.all_bytes, now, SUSPECT_RISES))
        for trend in trends
    ):
        return "inconclusive"
    return "clean"
