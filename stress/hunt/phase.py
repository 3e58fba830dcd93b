"""What all kinds of phase share: steps, waits, trims, spikes and a history of survivors."""

import random
from collections import deque
from collections.abc import Iterable, Iterator

from hunt import sizes
from hunt.description import MIB, Phase, log_uniform
from hunt.script import Block, Script


class Run:
    """One phase, as it is being written."""

    def __init__(self, phase: Phase, script: Script, ticks: bool) -> None:
        self.phase = phase
        self.script = script
        self.rng = random.Random(phase.seed)
        self.budget_bytes = phase.mib * MIB
        self._ticks = ticks
        self._survivors: deque[Block] = deque()
        self._layer_count = 0

    def sizes(self, count: int, total_bytes: float) -> list[int]:
        return sizes.draw_sizes(self.rng, self.phase.sizes, count, total_bytes)

    def size(self, mean_bytes: float) -> int:
        return sizes.draw_size(self.rng, self.phase.sizes, mean_bytes)

    def length(self, progress: float) -> float:
        return sizes.draw_length(self.rng, self.phase, progress)

    def allocate(self, size_bytes: float, stream: int = 0) -> Block:
        if self.phase.sync_every and self.script.allocations % self.phase.sync_every == 0:
            self.script.synchronize()
        return self.script.allocate(round(size_bytes), stream)

    def touch(self, size_bytes: float, stream: int = 0) -> None:
        """A temporary."""
        self.script.free(self.allocate(size_bytes, stream))

    def hand_over(self, block: Block, stream: int) -> None:
        """Another stream uses the block. Without record_stream the job orders that by events."""
        if self.phase.record_stream:
            self.script.record_stream(block, stream, self.phase.stream_lag)

    def end_layer(self, stream: int = 0) -> None:
        """Perhaps leaves a result among the layer's blocks that outlives them."""
        phase = self.phase
        self._layer_count += 1
        if not phase.history or self._layer_count % phase.survive_every:
            return
        largest = min(phase.survivor_bytes, max(1, self.budget_bytes // (2 * phase.history)))
        size_bytes = log_uniform(self.rng, largest / phase.survivor_spread, largest)
        self._survivors.append(self.allocate(size_bytes, stream))
        if len(self._survivors) > phase.history:
            self.script.free(self._survivors.popleft())

    def steps(self) -> Iterator[float]:
        """Yields each step's length, as a share of the longest."""
        phase, script = self.phase, self.script
        first_event, count = script.events, 0
        while (progress := (script.events - first_event) / max(1, phase.events)) < 1:
            length = self.length(progress)
            yield length
            count += 1
            if phase.spike_percent:
                self.touch(self.budget_bytes * length * phase.spike_percent / 100)
            if phase.sync_each_step:
                script.synchronize()
            if phase.trim_every and count % phase.trim_every == 0:
                script.empty_cache()
            if self._ticks:
                script.tick()

    def finish(self, held: Iterable[Block]) -> None:
        if not self.phase.keep:
            self.script.free_all([*held, *self._survivors])
        if self.phase.trim_after:
            self.script.empty_cache()
