"""Decides when to search for holders, and for which blocks.

A search is made while the growth is live, since its variable is often gone by the exit.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping

from treering.diagnosis.facts.evidence import Trend
from treering.diagnosis.facts.floor import Moment, measure
from treering.diagnosis.failures import Failures
from treering.diagnosis.holders import search
from treering.diagnosis.holders.grouping import Block
from treering.diagnosis.judge import growth as judge
from treering.plugin.shim import Census, Shim

_BLOCKS_SAMPLED = 4096
_LEAST_BLOCKS_SAMPLED_PER_ORIGIN = 64
# Searches may take this long in all, and beyond that this share of the run.
_CREDIT_SECONDS = 1.0
_SHARE_OF_TIME = 0.03
# An origin is searched for again when it has risen this many times as often.
_BACKOFF = 8


def _suspicion(trend: Trend) -> int:
    """Varying shapes often make the bytes rise a few times running, so that counts for less."""
    return max(trend.block_count.height, trend.all_bytes.height // (1 if trend.concatenates else 3))


class Searches:
    """Those of one history. `base` is the ledger's number for its generation 0."""

    def __init__(self, shim: Shim, base: int, failures: Failures) -> None:
        self.suspects: set[int] = set()
        """The origins that are due for a search."""
        self._shim, self._base, self._failures = shim, base, failures
        self._due_at_suspicion: dict[int, int] = {}
        self._started = time.monotonic()
        self._spent_seconds = 0.0

    def consider(self, origin: int, trend: Trend) -> None:
        if _suspicion(trend) >= self._due_at_suspicion.get(origin, judge.SUSPECT_RISES):
            self.suspects.add(origin)

    def has_time(self) -> bool:
        elapsed_seconds = time.monotonic() - self._started
        return self._spent_seconds < _CREDIT_SECONDS + _SHARE_OF_TIME * elapsed_seconds

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        self._spent_seconds += time.thread_time() - started

    def run(self, trends: Mapping[int, Trend], census: Census, now: Moment) -> None:
        """Any origin that has begun to rise comes along, so that a leak's parts are named alike."""
        rising = {
            origin: trend
            for origin, trend in trends.items()
            if origin in self.suspects or judge.rises_of(trend) >= judge.RISES_AT_OUT_OF_MEMORY
        }
        for origin in self.suspects:
            self._due_at_suspicion[origin] = _BACKOFF * _suspicion(trends[origin])
        self.suspects.clear()
        if blocks := self._sample(rising, census, now):
            with self._failures.guard("The search for holders"):
                for origin, shares in search.search(self._shim, blocks).items():
                    trend = rising[origin]
                    trend.holders, trend.bytes_at_search = shares, trend.live_bytes

    def _sample(self, rising: Mapping[int, Trend], census: Census, now: Moment) -> dict[int, Block]:
        limit = max(_LEAST_BLOCKS_SAMPLED_PER_ORIGIN, _BLOCKS_SAMPLED // max(1, len(rising)))
        blocks = {}
        for origin, trend in rising.items():
            if generations := self._generations_to_sample(trend, now):
                sample = census.sample(origin, *generations, limit)
                for address, size_bytes, generation in sample:
                    blocks[address] = Block(size_bytes, generation, origin, trend.line)
                # The first generation often has a workspace too.
                sizes = [size for _, size, generation in sample if generation > generations[0]]
                trend.kept_block_bytes = sum(sizes) / len(sizes) if sizes else 0
        return blocks

    def _generations_to_sample(self, trend: Trend, now: Moment) -> tuple[int, int] | None:
        first, last = self._base + 1, self._base + now.generation
        if not judge.count_grows(trend):
            return (first, last) if trend.concatenates or trend.operands else None
        if ramp := measure(trend.block_count.rises, now):
            first, last = self._base + ramp.first_generation, self._base + ramp.last_generation
        # The newest blocks are often reached sooner by way of something that does not keep them.
        return first, max(first + 1, last - max(1, (last - first) // 4))
