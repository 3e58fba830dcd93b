"""Collects the facts of one stretch of a run, a generation at a time, and has them judged."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from treering.base import core
from treering.diagnosis.collect.memory_source import MemorySource
from treering.diagnosis.collect.timeline import Sample, Timeline, band_generations
from treering.diagnosis.facts.evidence import Trend
from treering.diagnosis.facts.floor import Floor, Moment
from treering.diagnosis.failures import Failures
from treering.diagnosis.introspect import statements
from treering.diagnosis.introspect.code_owner import Line
from treering.diagnosis.judge import growth as judge
from treering.diagnosis.review.searches import Searches
from treering.plugin.shim import Census, Shim

_SITES_PER_DEVICE = 65536  # TREERING_MAX_SITES
# A survey may read this many blocks for each one that the job allocates. Past that it skips turns.
_BLOCKS_READ_PER_ALLOCATION = 16
_BLOCKS_READ_FREELY = 2048


class Holdings(NamedTuple):
    """What was live at some instant."""

    bands: list[tuple[int, int]]
    """Bytes and blocks by allocating generation."""
    lines: list[tuple[Line, int]]


class History:
    """Its generation 0 is everything before its first tick."""

    def __init__(self, source: MemorySource, shim: Shim, failures: Failures) -> None:
        self._shim = shim
        self.source = source
        self.now = Moment(0, 0)
        self.base = source.ledger.generation()
        """The ledger's number for generation 0."""
        self.trends: dict[int, Trend] = {}
        self.timeline = Timeline()
        self.outside = Floor()
        """Device memory that the allocator does not hold."""
        self.host_heap = Floor()
        self.surroundings_sampled = self.now
        self.turn_peak_bytes: dict[int, int] = {}
        """The last finished turn's, by device."""
        self._searches = Searches(shim, self.base, failures)
        self._survey_census = self._new_census()
        self._surveyed_bytes: dict[int, int] = {}
        self._closed = self._surveyed = self.now
        self._unread_blocks = 0
        self._statements_read: set[int] = set()

    def tick(self, trained: bool) -> None:
        """Ends the current generation, which did or did not run a backward pass."""
        closing = Moment(self.now.generation, self.now.trained + trained)
        floor_bytes = allocations = 0
        for device in self.source.ledger.devices():
            turn = self.source.ledger.turn(device)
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
        self.source.tick()
        if self._searches.suspects and self._searches.has_time():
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
            self._searches.consider(origin, trend)

    def _trend(self, origin: int) -> Trend:
        if origin not in self.trends:
            device, site = divmod(origin, _SITES_PER_DEVICE)
            line, innermost = self._shim.describe_site(site)
            self.trends[origin] = Trend(device, Line(*line), Line(*innermost))
        return self.trends[origin]

    def _read_statement(self, origin: int) -> None:
        if origin not in self._statements_read:
            self._statements_read.add(origin)
            trend = self.trends[origin]
            statement = statements.statement_at(trend.innermost_line)
            trend.concatenates = statements.may_concatenate(statement)
            trend.operands = statements.operands(statement)

    def _find_holders(self) -> None:
        with self._searches.timed():
            self._read_live_bytes()
            self._searches.run(self.trends, self._census_now(), self.now)

    def _read_live_bytes(self) -> None:
        ledger = self.source.ledger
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
        suspects = (self.trends[origin] for origin in self._searches.suspects)
        if must_search and not all(trend.holders for trend in suspects):
            self._find_holders()
        rooms = (self.source.usable_bytes(device) for device in {t.device for t in rising})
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
        if any(unexplained) and self._searches.has_time():
            self._find_holders()
        return judge.judge(self.trends.values(), self._surveyed, room_bytes=0)

    def sample_surroundings(self) -> None:
        """Notes the memory that is not the allocator's. Asks the driver, so not on every turn."""
        self.surroundings_sampled = self._closed
        outside_bytes = 0
        for device in self.source.ledger.devices():
            if capacity := self.source.capacity(device):
                used_bytes = capacity.total_bytes - capacity.free_bytes
                outside_bytes += max(0, used_bytes - self.source.reserved_bytes(device)[0])
        self.outside.observe(self._closed, outside_bytes, outside_bytes)
        if (host_bytes := core.host_heap_bytes()) is not None:
            self.host_heap.observe(self._closed, host_bytes, host_bytes)

    def holdings(self, *, as_of_last_step: bool) -> tuple[Sample, Holdings]:
        """The unfinished generation's sample, and what is live now or was at the last survey."""
        turns = [self.source.ledger.turn(device) for device in self.source.ledger.devices()]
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
        return self._shim.Census(self.source.ledger.handle)

    def _census_now(self) -> Any:
        census = self._new_census()
        census.take()
        return census

    def _bands(self, census: Census) -> list[tuple[int, int]]:
        return list(census.bands(self.base, band_generations(self.now.generation)))

    def _reserved_bytes(self) -> int:
        source = self.source
        return sum(source.reserved_bytes(device)[0] for device in source.ledger.devices())
