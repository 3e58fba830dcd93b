"""Collects the facts of one stretch of a run, a generation at a time, and has them judged."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from treering import core
from treering.diagnosis import holders, judge, statements
from treering.diagnosis.accounts import Accounts
from treering.diagnosis.authors import Line
from treering.diagnosis.evidence import Trend
from treering.diagnosis.failures import Failures
from treering.diagnosis.hits import Block
from treering.diagnosis.staircase import Moment, Staircase, measure
from treering.diagnosis.timeline import Sample, Timeline, band_generations

_SITES_PER_DEVICE = 65536  # TREERING_MAX_SITES
# A survey may read this many blocks for each one that the job allocates. Past that it skips turns.
_BLOCKS_READ_PER_ALLOCATION = 16
_BLOCKS_READ_FREELY = 2048
_BLOCKS_SAMPLED = 4096
_LEAST_BLOCKS_SAMPLED_PER_ORIGIN = 64
# Searches may take this long in all, and beyond that this share of the run.
_SEARCH_CREDIT_SECONDS = 1.0
_SEARCH_SHARE = 0.03
# An origin is searched for again when it has risen this many times as often.
_SEARCH_BACKOFF = 8


class Holdings(NamedTuple):
    """What was live at some instant."""

    bands: list[tuple[int, int]]
    """Bytes and blocks by allocating generation."""
    lines: list[tuple[Line, int]]


def _suspicion(trend: Trend) -> int:
    """Varying shapes often make the bytes rise a few times running, so that counts for less."""
    return max(trend.block_count.height, trend.all_bytes.height // (1 if trend.concatenates else 3))


class History:
    """Its generation 0 is everything before its first tick. Needs the shim."""

    def __init__(self, accounts: Accounts, failures: Failures) -> None:
        self.accounts = accounts
        self.now = Moment(0, 0)
        self.base = accounts.ledger.generation()
        """The ledger's number for generation 0."""
        self.trends: dict[int, Trend] = {}
        self.timeline = Timeline()
        self.outside = Staircase()
        """Device memory that the allocator does not hold."""
        self.host_heap = Staircase()
        self.surroundings_sampled = self.now
        self.turn_peak_bytes: dict[int, int] = {}
        """The last finished turn's, by device."""
        self._failures = failures
        self._survey_census = self._new_census()
        self._surveyed_bytes: dict[int, int] = {}
        self._closed = self._surveyed = self.now
        self._unread_blocks = 0
        self._search_at_suspicion: dict[int, int] = {}
        self._suspects: set[int] = set()
        self._statements_read: set[int] = set()
        self._started = time.monotonic()
        self._search_seconds = 0.0

    def tick(self, trained: bool) -> None:
        """Ends the current generation, which did or did not run a backward pass."""
        closing = Moment(self.now.generation, self.now.trained + trained)
        floor_bytes = allocations = 0
        for device in self.accounts.ledger.devices():
            turn = self.accounts.ledger.turn(device)
            floor_bytes += turn.floor_bytes
            allocations += turn.allocation_count
            self.turn_peak_bytes[device] = turn.peak_bytes
        self.timeline.note_turn(floor_bytes, sum(self.turn_peak_bytes.values()))
        self._unread_blocks -= _BLOCKS_READ_FREELY + _BLOCKS_READ_PER_ALLOCATION * allocations
        is_sampled = self.timeline.is_due(closing.generation)
        if is_sampled or self._unread_blocks <= 0:
            self._survey(closing)
        if is_sampled:
            band_bytes = [size_bytes for size_bytes, _ in self._bands(self._survey_census)]
            self.timeline.add(closing.generation, self._reserved_bytes(), band_bytes)
        self._closed = closing
        self.now = Moment(closing.generation + 1, closing.trained)
        self.accounts.tick()
        if self._suspects and self._may_search():
            self._find_holders()

    def _survey(self, closing: Moment) -> None:
        self._unread_blocks = self._survey_census.take()
        self._surveyed = closing
        changes = self._survey_census.changes(self.base + closing.generation)
        for origin, settled_count, settled_bytes, all_bytes in changes:
            trend = self._trend(origin)
            # The newest settled blocks are those of the generation before.
            trend.block_count.observe(self._closed, settled_count, settled_bytes)
            trend.all_bytes.observe(closing, all_bytes, all_bytes)
            self._surveyed_bytes[origin] = all_bytes
            if trend.all_bytes.height == judge.RISES_AT_OUT_OF_MEMORY:
                self._read_statement(origin)
            if _suspicion(trend) >= self._search_at_suspicion.get(origin, judge.SUSPECT_RISES):
                self._suspects.add(origin)

    def _trend(self, origin: int) -> Trend:
        if origin not in self.trends:
            device, site = divmod(origin, _SITES_PER_DEVICE)
            line, innermost = self.accounts.shim.describe_site(site)
            self.trends[origin] = Trend(device, Line(*line), Line(*innermost))
        return self.trends[origin]

    def _read_statement(self, origin: int) -> None:
        if origin not in self._statements_read:
            self._statements_read.add(origin)
            trend = self.trends[origin]
            statement = statements.statement_at(trend.innermost_line)
            trend.concatenates = statements.may_concatenate(statement)
            trend.operands = statements.operands(statement)

    def _may_search(self) -> bool:
        elapsed_seconds = time.monotonic() - self._started
        return self._search_seconds < _SEARCH_CREDIT_SECONDS + _SEARCH_SHARE * elapsed_seconds

    def _find_holders(self) -> None:
        """Searches while the growth is live, since its variable is often gone by the exit.

        Any origin that has begun to rise comes along, so that one leak's parts are named alike.
        """
        started = time.thread_time()
        self._read_live_bytes()
        census = self._census_now()
        rising = {
            origin: trend
            for origin, trend in self.trends.items()
            if origin in self._suspects or judge.rises_of(trend) >= judge.RISES_AT_OUT_OF_MEMORY
        }
        limit = max(_LEAST_BLOCKS_SAMPLED_PER_ORIGIN, _BLOCKS_SAMPLED // max(1, len(rising)))
        blocks = {}
        for origin, trend in rising.items():
            if origin in self._suspects:
                self._search_at_suspicion[origin] = _SEARCH_BACKOFF * _suspicion(trend)
            if generations := self._generations_to_sample(trend):
                sample = census.sample(origin, *generations, limit)
                for address, size_bytes, generation in sample:
                    blocks[address] = Block(size_bytes, generation, origin, trend.line)
                # The first generation often has a workspace too.
                sizes = [size for _, size, generation in sample if generation > generations[0]]
                trend.kept_block_bytes = sum(sizes) / len(sizes) if sizes else 0
        self._suspects.clear()
        if blocks:
            with self._failures.guard("The search for holders"):
                for origin, shares in holders.search(self.accounts.shim, blocks).items():
                    trend = rising[origin]
                    trend.holders, trend.bytes_at_search = shares, trend.live_bytes
        self._search_seconds += time.thread_time() - started

    def _generations_to_sample(self, trend: Trend) -> tuple[int, int] | None:
        first, last = self.base + 1, self.base + self.now.generation
        if not judge.count_grows(trend):
            return (first, last) if trend.concatenates or trend.operands else None
        if ramp := measure(trend.block_count.rises, self.now):
            first, last = self.base + ramp.first_generation, self.base + ramp.last_generation
        # The newest blocks are often reached sooner by way of something that does not keep them.
        return first, max(first + 1, last - max(1, (last - first) // 4))

    def _read_live_bytes(self) -> None:
        ledger = self.accounts.ledger
        usage = {device: ledger.sites(device) for device in ledger.devices()}
        for origin, trend in self.trends.items():
            by_site, site = usage[trend.device], origin % _SITES_PER_DEVICE
            trend.live_bytes = by_site[site].live_bytes if site < len(by_site) else 0

    def growths(self, *, must_search: bool) -> list[judge.Growth]:
        """The leaks and buildups so far. An overdue search can be made whatever it costs."""
        rising = [trend for trend in self.trends.values() if judge.is_worth_judging(trend)]
        if not rising:
            return []
        self._read_live_bytes()
        if must_search and not all(self.trends[origin].holders for origin in self._suspects):
            self._find_holders()
        rooms = (self.accounts.usable_bytes(device) for device in {t.device for t in rising})
        room_bytes = min((room for room in rooms if room), default=float("inf"))
        return judge.judge(rising, self._surveyed, room_bytes)

    def growths_at_out_of_memory(self) -> list[judge.Growth]:
        """By laxer rules: whatever has grown until now has done its harm."""
        settled = self._census_now().changes(self.base + self.now.generation)
        for origin, settled_count, settled_bytes, _ in settled:
            self._trend(origin).block_count.observe(self._closed, settled_count, settled_bytes)
        self._read_live_bytes()
        unexplained = (
            judge.rises_of(trend) >= judge.RISES_AT_OUT_OF_MEMORY and not trend.holders
            for trend in self.trends.values()
        )
        if any(unexplained) and self._may_search():
            self._find_holders()
        return judge.judge(self.trends.values(), self._surveyed, room_bytes=0)

    def sample_surroundings(self) -> None:
        """Notes the memory that is not the allocator's. Asks the driver, so not on every turn."""
        self.surroundings_sampled = self._closed
        outside_bytes = 0
        for device in self.accounts.ledger.devices():
            if capacity := self.accounts.capacity(device):
                used_bytes = capacity.total_bytes - capacity.free_bytes
                outside_bytes += max(0, used_bytes - self.accounts.reserved_bytes(device)[0])
        self.outside.observe(self._closed, outside_bytes, outside_bytes)
        if (host_bytes := core.host_heap_bytes()) is not None:
            self.host_heap.observe(self._closed, host_bytes, host_bytes)

    def holdings(self, *, as_of_last_step: bool) -> tuple[Sample, Holdings]:
        """The unfinished generation's sample, and what is live now or was at the last survey."""
        turns = [self.accounts.ledger.turn(device) for device in self.accounts.ledger.devices()]
        census = self._census_now()
        sample = Sample(
            self.now.generation,
            sum(turn.floor_bytes for turn in turns),
            sum(turn.peak_bytes for turn in turns),
            self._reserved_bytes(),
            [size_bytes for size_bytes, _ in self._bands(census)],
        )
        by_origin = {origin: all_bytes for origin, _, _, all_bytes in census.changes(0)}
        if as_of_last_step:
            census, by_origin = self._survey_census, self._surveyed_bytes
        lines = [(self._trend(origin).line, size) for origin, size in by_origin.items() if size]
        return sample, Holdings(self._bands(census), lines)

    def lines_holding(self, device: int, site_bytes: Iterable[int]) -> list[tuple[Line, int]]:
        """Names the entries of a table of bytes by site."""
        return [
            (self._trend(device * _SITES_PER_DEVICE + site).line, size_bytes)
            for site, size_bytes in enumerate(site_bytes)
            if size_bytes
        ]

    def _new_census(self) -> Any:
        return self.accounts.shim.Census(self.accounts.ledger.handle)

    def _census_now(self) -> Any:
        census = self._new_census()
        census.take()
        return census

    def _bands(self, census: Any) -> list[tuple[int, int]]:
        return list(census.bands(self.base, band_generations(self.now.generation)))

    def _reserved_bytes(self) -> int:
        accounts = self.accounts
        return sum(accounts.reserved_bytes(device)[0] for device in accounts.ledger.devices())
