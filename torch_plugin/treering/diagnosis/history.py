"""Collects the facts of one stretch of a run, a generation at a time, and has them judged."""

import time
from collections.abc import Iterable

from treering import core
from treering.diagnosis import holders, judge, statements
from treering.diagnosis.accounts import Accounts
from treering.diagnosis.authors import Line
from treering.diagnosis.evidence import Trend
from treering.diagnosis.failures import Failures
from treering.diagnosis.staircase import Moment, Staircase, measure
from treering.diagnosis.timeline import Sample, Timeline, band_generations

_SITES_PER_DEVICE = 65536  # TREERING_MAX_SITES
# A census may read this many blocks for each one that the job allocates. Past that it skips turns.
_BLOCKS_READ_PER_ALLOCATION = 16
_BLOCKS_READ_FREELY = 2048
_BLOCKS_SAMPLED = 4096
# Searches may take this long in all, and beyond that this share of the run.
_SEARCH_CREDIT_SECONDS = 1.0
_SEARCH_SHARE = 0.03
_SEARCH_BACKOFF = 8


class History:
    """Its generation 0 is everything before its first tick."""

    def __init__(self, accounts: Accounts, failures: Failures) -> None:
        self.accounts = accounts
        self.now = Moment(0, 0)
        self.trends: dict[int, Trend] = {}
        self.timeline = Timeline()
        self.outside = Staircase()
        """Device memory that the allocator does not hold."""
        self.host_heap = Staircase()
        self.surroundings_sampled = self.now
        self.turn_peak_bytes: dict[int, int] = {}
        """The last finished turn's, by device."""
        self.base = accounts.ledger.generation()
        """The ledger's number for generation 0."""
        self._failures = failures
        self._census = accounts.shim.Census(accounts.ledger.handle) if accounts.shim else None
        self._closed = self._surveyed = self.now
        self._unread_blocks = 0
        self._search_at_height: dict[int, int] = {}
        self._suspects: set[int] = set()
        self._started = time.monotonic()
        self._search_seconds = 0.0

    def tick(self, trained: bool) -> None:
        """Ends the current generation, which did or did not run a backward pass."""
        ledger = self.accounts.ledger
        by_device = {device: ledger.turn(device) for device in ledger.devices()}
        self.turn_peak_bytes = {device: turn.peak_bytes for device, turn in by_device.items()}
        turns = by_device.values()
        closing = Moment(self.now.generation, self.now.trained + trained)
        self.timeline.note_turn(
            sum(turn.floor_bytes for turn in turns), sum(turn.peak_bytes for turn in turns)
        )
        allocations = sum(turn.allocation_count for turn in turns)
        self._unread_blocks -= _BLOCKS_READ_FREELY + _BLOCKS_READ_PER_ALLOCATION * allocations
        is_sampled = self.timeline.is_due(closing.generation)
        if is_sampled or self._unread_blocks <= 0:
            self._survey(closing)
        if is_sampled:
            self.timeline.add(closing.generation, self._reserved_bytes(), self._band_bytes())
        self._closed = closing
        self.now = Moment(closing.generation + 1, closing.trained)
        self.accounts.tick()
        if self._suspects and self._may_search():
            self.find_holders(judge.SUSPECT_RISES // 2)

    def _survey(self, closing: Moment) -> None:
        if self._census is None:
            return
        self._unread_blocks = self._census.take()
        self._surveyed = closing
        for origin, count, settled_bytes, all_bytes in self._census.changes(
            self.base + closing.generation
        ):
            trend = self.trends.get(origin) or self._new_trend(origin)
            # The newest settled blocks are those of the generation before.
            trend.block_count.observe(self._closed, count, settled_bytes)
            trend.all_bytes.observe(closing, all_bytes, all_bytes)
            height = max(trend.block_count.height, trend.all_bytes.height // 3)
            if height >= self._search_at_height.get(origin, judge.SUSPECT_RISES):
                self._suspects.add(origin)

    def _new_trend(self, origin: int) -> Trend:
        device, site = divmod(origin, _SITES_PER_DEVICE)
        line, innermost = (Line(*each) for each in self.accounts.shim.describe_site(site))
        trend = self.trends[origin] = Trend(device, line, innermost)
        return trend

    def _may_search(self) -> bool:
        elapsed_seconds = time.monotonic() - self._started
        return self._search_seconds < _SEARCH_CREDIT_SECONDS + _SEARCH_SHARE * elapsed_seconds

    def find_holders(self, least_rises: int) -> None:
        """Searches now, for every origin that has risen this often. It may be gone by the exit."""
        started = time.monotonic()
        self._refresh()
        rising = {
            origin: trend
            for origin, trend in self.trends.items()
            if origin in self._suspects or judge.rises_of(trend) >= least_rises
        }
        blocks = {}
        for origin, trend in rising.items():
            if origin in self._suspects or judge.rises_of(trend) >= judge.SUSPECT_RISES:
                height = max(trend.block_count.height, trend.all_bytes.height // 3)
                self._search_at_height[origin] = max(
                    judge.SUSPECT_RISES, _SEARCH_BACKOFF * height
                )
            statement = statements.statement_at(trend.innermost_line)
            trend.concatenates = statements.may_concatenate(statement)
            trend.operands = statements.operands(statement)
            limit = max(64, _BLOCKS_SAMPLED // len(rising))
            for address, size_bytes, generation in self._sample(origin, limit):
                blocks[address] = holders.Block(size_bytes, generation, origin, trend.line)
        self._suspects.clear()
        if blocks:
            with self._failures.guard("The search for holders"):
                for origin, shares in holders.search(self.accounts.shim, blocks).items():
                    trend = rising[origin]
                    trend.holders, trend.bytes_at_search = shares, trend.live_bytes
        self._search_seconds += time.monotonic() - started

    def _sample(self, origin: int, limit: int) -> list[tuple[int, int, int]]:
        """Blocks that are part of the growth: neither set-up's nor the current turn's."""
        assert self._census is not None
        trend = self.trends[origin]
        first, last = self.base + 1, self.base + self.now.generation
        if judge.count_grows(trend):
            # The newest are often reached sooner by way of something that does not keep them.
            ramp = measure(trend.block_count.rises, self.now)
            if ramp is not None:
                first = self.base + ramp.first_generation
            last = max(first + 1, last - max(3, (last - first) // 4))
        elif not trend.concatenates and judge.rises_of(trend) < judge.SUSTAINED_RISES:
            return []
        sample: list[tuple[int, int, int]] = self._census.sample(origin, first, last, limit)
        return sample

    def _refresh(self) -> None:
        """Brings the census and each origin's live bytes up to this instant."""
        if self._census is not None:
            self._census.take()
        ledger = self.accounts.ledger
        usage = {device: ledger.sites(device) for device in ledger.devices()}
        for origin, trend in self.trends.items():
            by_site, site = usage[trend.device], origin % _SITES_PER_DEVICE
            trend.live_bytes = by_site[site].live_bytes if site < len(by_site) else 0

    def growths(self) -> list[judge.Growth]:
        """The leaks and buildups so far."""
        rising = [trend for trend in self.trends.values() if judge.is_worth_judging(trend)]
        if not rising:
            return []
        self._refresh()
        if any(self.trends[origin].live_bytes for origin in self._suspects):
            self.find_holders(judge.SUSPECT_RISES)
        rooms = (self.accounts.usable_bytes(device) for device in {t.device for t in rising})
        room_bytes = min((room for room in rooms if room), default=float("inf"))
        return judge.judge(rising, self._surveyed, room_bytes)

    def growths_at_out_of_memory(self) -> list[judge.Growth]:
        """By laxer rules: whatever has grown until now has done its harm."""
        if self._census is None:
            return []
        for origin, count, settled_bytes, _ in self._settled_now():
            trend = self.trends.get(origin) or self._new_trend(origin)
            trend.block_count.observe(self._closed, count, settled_bytes)
        if self._may_search():
            self.find_holders(judge.RISES_AT_OUT_OF_MEMORY)
        return judge.judge(self.trends.values(), self._surveyed, room_bytes=0)

    def _settled_now(self) -> list[tuple[int, int, int, int]]:
        # A census of its own, since the regular one reports each change only once.
        census = self.accounts.shim.Census(self.accounts.ledger.handle)
        census.take()
        totals: list[tuple[int, int, int, int]] = census.changes(self.base + self.now.generation)
        return totals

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

    def bands(self) -> list[tuple[int, int]]:
        """Live bytes and blocks by allocating generation, now."""
        if self._census is not None:
            self._census.take()
        return self._bands()

    def _bands(self) -> list[tuple[int, int]]:
        if self._census is None:
            turns = [self.accounts.ledger.turn(each) for each in self.accounts.ledger.devices()]
            return [(sum(t.live_bytes for t in turns), sum(t.live_count for t in turns))]
        bands: list[tuple[int, int]] = self._census.bands(
            self.base, band_generations(self.now.generation)
        )
        return bands

    def _band_bytes(self) -> list[int]:
        return [size_bytes for size_bytes, _ in self._bands()]

    def _reserved_bytes(self) -> int:
        accounts = self.accounts
        return sum(accounts.reserved_bytes(device)[0] for device in accounts.ledger.devices())

    def current_sample(self, bands: Iterable[tuple[int, int]]) -> Sample:
        turns = [self.accounts.ledger.turn(device) for device in self.accounts.ledger.devices()]
        return Sample(
            self.now.generation,
            sum(turn.floor_bytes for turn in turns),
            sum(turn.peak_bytes for turn in turns),
            self._reserved_bytes(),
            [size_bytes for size_bytes, _ in bands],
        )

    def lines_holding(self, site_bytes: Iterable[int]) -> list[tuple[Line, int]]:
        """Names the entries of a table of bytes by site."""
        shim = self.accounts.shim
        return [
            (Line(*shim.describe_site(site)[0]), size_bytes)
            for site, size_bytes in enumerate(site_bytes)
            if site and size_bytes
        ]
