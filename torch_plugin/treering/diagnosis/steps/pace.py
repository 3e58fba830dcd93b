"""Decides how many turns of a fast loop may pass unheard, since Python costs more than they do."""

import time

_FREE_TURNS = 256
_INTERVAL_SECONDS = 0.01
# While memory grows, so many more hearings may come sooner than the interval.
_EAGER_HEARINGS = 2048
_TURNS_AFTER_GROWTH = 64


class Pace:
    """Of the place that leads a loop."""

    def __init__(self) -> None:
        self._turns = self._stride = self._eager_until = 0
        self._heard_at = 0.0
        self._credit = _EAGER_HEARINGS

    @property
    def watches_growth(self) -> bool:
        return self._credit > 0

    def stride(self, turns: int) -> int:
        now = time.monotonic()
        passed, seconds = max(1, turns - self._turns), now - self._heard_at
        self._turns, self._heard_at = turns, now
        if passed < self._stride:  # Growth has cut the wait short.
            self._eager_until = turns + _TURNS_AFTER_GROWTH
        if turns < _FREE_TURNS:
            self._stride = 1
        elif turns < self._eager_until and self._credit > 0:
            self._stride, self._credit = 1, self._credit - 1
        else:
            affordable = int(passed * _INTERVAL_SECONDS / max(seconds, 1e-9))
            self._stride = max(1, min(affordable, turns // 8))
        return self._stride
