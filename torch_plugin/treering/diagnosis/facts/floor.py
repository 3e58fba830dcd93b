"""Follows the part of a series that is never given back, in bounded memory.

At each moment, take the least that the series has been from then until now. That floor can only
rise with time, so it is a floor. Churn and noise leave no steps in it but the last few, a
buffer that fills leaves steps that stop, and a leak leaves steps all the way. When the series
falls, the steps above it come off, and are remembered as a release.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

_MOST_RISES = 400
# Old rises are thinned until they are this fraction of their age apart.
_THINNED_SPACING = 1 / 16
_LEAST_RELEASED_RISES = 4
_MOST_STRAY_RISES = 3


class Moment(NamedTuple):
    """A time on two clocks."""

    generation: int
    trained: int
    """Generations that ran a backward pass. This clock stands still during evaluation."""


class Rise(NamedTuple):
    """From this moment on, the series has never been below this level."""

    moment: Moment
    level: int
    size_bytes: int
    number: int
    """Counts the rises up to this one, thinned ones included."""


@dataclass(frozen=True)
class Ramp:
    """The shape of a run of rises. Durations are on the training clock if it rose in training."""

    first_generation: int
    last_generation: int
    rises: int
    in_training: bool
    duration: int
    pause: int
    """Since the last rise."""
    longest_recent_gap: int
    gain: int
    late_to_early: float
    """The gain in the second half of the time, pause included, over that in the first."""
    evenness: float
    """The least of the slopes of the last three quarters, over the greatest."""
    bytes_per_generation: float
    gained_bytes: int


def _interpolate(times: Sequence[int], values: Sequence[int], time: float) -> float:
    index = min(max(bisect.bisect_left(times, time), 1), len(times) - 1)
    span = times[index] - times[index - 1]
    fraction = (time - times[index - 1]) / span if span else 1
    return values[index - 1] + fraction * (values[index] - values[index - 1])


def _without_strays(rises: Sequence[Rise]) -> Sequence[Rise]:
    """Drops the first few rises if they came long before the rest, as set-up's do."""
    gaps = [after.moment.generation - before.moment.generation for before, after in pairwise(rises)]
    for index in reversed(range(min(_MOST_STRAY_RISES, len(gaps) - 2))):
        is_single_rise = rises[index + 1].number - rises[index].number == 1
        if is_single_rise and gaps[index] > 3 * max(gaps[index + 1 :]):
            return rises[index + 1 :]
    return rises


def _start_of_rate(rises: Sequence[Rise], times: Sequence[int]) -> int:
    """Leaves out the first quarter, which is often warm-up. Bursts are measured end to end."""
    waits = [
        (times[index + 1] - times[index]) / (after.number - before.number)
        for index, (before, after) in enumerate(pairwise(rises))
    ]
    duration = times[-1] - times[0]
    if max(waits) >= 4 * duration / (rises[-1].number - rises[0].number):
        first_pause = next(n for n, wait in enumerate(waits) if 2 * wait > max(waits))
        if times[first_pause] <= times[0] + duration / 2:
            return first_pause
    return bisect.bisect_right(times, times[0] + duration / 4) - 1


def measure(rises: Sequence[Rise], now: Moment) -> Ramp | None:
    """None unless there are rises at two different times."""
    rises = _without_strays(rises)
    if len(rises) < 2 or rises[0].moment == rises[-1].moment:
        return None
    first, last = rises[0], rises[-1]
    rises_in_training = sum(
        min(after.number - before.number, after.moment.trained - before.moment.trained)
        for before, after in pairwise(rises)
    )
    in_training = 2 * rises_in_training > last.number - first.number
    times = [rise.moment.trained if in_training else rise.moment.generation for rise in rises]
    end = now.trained if in_training else now.generation
    levels = [rise.level for rise in rises]
    duration = times[-1] - times[0]

    middle = bisect.bisect_right(times, (times[0] + end) / 2) - 1
    early, late = levels[middle] - levels[0], levels[-1] - levels[middle]
    marks = [_interpolate(times, levels, times[0] + duration * n / 4) for n in range(1, 5)]
    slopes = [after - before for before, after in pairwise(marks)]
    start = _start_of_rate(rises, times)
    rate = (last.size_bytes - rises[start].size_bytes) / (times[-1] - times[start])
    count = last.number - first.number + 1
    return Ramp(
        first_generation=max(1, first.moment.generation),
        last_generation=last.moment.generation,
        rises=count,
        in_training=in_training,
        duration=duration,
        pause=end - times[-1],
        longest_recent_gap=max(b - a for a, b in pairwise(times[min(middle, len(times) - 2) :])),
        gain=levels[-1] - levels[0],
        late_to_early=late / early if early else float("inf"),
        evenness=min(slopes) / max(slopes),
        bytes_per_generation=rate,
        gained_bytes=(last.size_bytes - first.size_bytes) * count // (count - 1),
    )


class Floor:
    """The floor of one series, which starts at zero. It needs only the values that change."""

    def __init__(self) -> None:
        self.rises: list[Rise] = []
        self.largest_fall = 0
        self.release_count = 0
        self.longest_release: Ramp | None = None
        self.first_released_generation = 0
        self.last_released_generation = 0
        self.last_release_moment = Moment(0, 0)
        self._highest = 0

    @property
    def height(self) -> int:
        """The number of rises."""
        return self.rises[-1].number if self.rises else 0

    def observe(self, moment: Moment, level: int, size_bytes: int) -> None:
        """`size_bytes` is what the level stands for, when it counts something else."""
        rises = self.rises
        self._highest = max(self._highest, level)
        self.largest_fall = max(self.largest_fall, self._highest - level)
        since = moment
        if rises and level < rises[-1].level:
            kept = bisect.bisect_right(rises, level, key=lambda rise: rise.level)
            since = rises[kept].moment
            if rises[-1].number - rises[kept].number + 1 >= _LEAST_RELEASED_RISES:
                self._note_release(rises[kept:], moment)
            del rises[kept:]
        if level > (rises[-1].level if rises else 0):
            rises.append(Rise(since, level, size_bytes, self.height + 1))
            if len(rises) > _MOST_RISES:
                self._thin(moment)

    def _note_release(self, released: Sequence[Rise], moment: Moment) -> None:
        ramp = measure(released, moment)
        if ramp is None:
            return
        longest = self.longest_release
        if longest is None or ramp.rises > 2 * longest.rises:
            self.release_count, self.first_released_generation = 0, ramp.first_generation
        if longest is None or ramp.rises > longest.rises:
            longest = self.longest_release = ramp
        if 2 * ramp.rises >= longest.rises:
            self.release_count += 1
            self.last_released_generation = ramp.last_generation
        self.last_release_moment = moment

    def _thin(self, now: Moment) -> None:
        kept = self.rises[: _MOST_STRAY_RISES + 1]
        for rise in self.rises[len(kept) :]:
            age = now.generation - rise.moment.generation
            if rise.moment.generation - kept[-1].moment.generation >= age * _THINNED_SPACING:
                kept.append(rise)
        self.rises = kept
