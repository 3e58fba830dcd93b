"""Writes what a program does as trace records."""

import heapq
from collections.abc import Iterable

from treering.replay import format
from treering.replay.format import record

Block = int
"""Its slot."""


class Script:
    def __init__(self) -> None:
        self.records = bytearray()
        self.events = 0
        self.allocations = 0
        self._stream = 0
        self._pool_count = 0
        self._slot_count = 0
        self._vacant: list[Block] = []
        self._lags: dict[Block, int] = {}  # for the live blocks that other streams use
        self._deferred: list[tuple[int, Block]] = []  # a heap, by the allocation that ends each

    def allocate(self, size_bytes: int, stream: int = 0) -> Block:
        while self._deferred and self._deferred[0][0] <= self.allocations:
            self._finish_deferred()
        if not self._vacant:
            self._vacant.append(self._slot_count)
            self._slot_count += 1
        block = self._vacant.pop()
        self._select(stream)
        self.records += record(format.ALLOC, block, max(1, size_bytes))
        self.events += 1
        self.allocations += 1
        return block

    def record_stream(self, block: Block, stream: int, lag: int) -> None:
        """The stream is done with the block `lag` allocations after its free. With a lag of 0, that
        is whenever the player finishes its work."""
        self._select(stream)
        self.records += record(format.USE, block)
        self.events += 1
        self._lags[block] = lag

    def free(self, block: Block) -> None:
        self.events += 1
        if lag := self._lags.pop(block, 0):
            self.records += record(format.DEFER, block)
            heapq.heappush(self._deferred, (self.allocations + lag, block))
        else:
            self.records += record(format.FREE, block)
            self._vacant.append(block)

    def free_all(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self.free(block)

    def tick(self) -> None:
        self.records += record(format.TICK)

    def synchronize(self) -> None:
        while self._deferred:
            self._finish_deferred()
        self.records += record(format.SYNC)

    def empty_cache(self) -> None:
        """It waits first, as PyTorch's does."""
        self.synchronize()
        self.records += record(format.TRIM)

    def new_pool(self) -> int:
        self._pool_count += 1
        return self._pool_count

    def select_pool(self, pool: int) -> None:
        self.records += record(format.POOL, pool)

    def release_pool(self, pool: int) -> None:
        self.records += record(format.RELEASE, pool)

    def _select(self, stream: int) -> None:
        if stream != self._stream:
            self._stream = stream
            self.records += record(format.STREAM, stream, 0)

    def _finish_deferred(self) -> None:
        _, block = heapq.heappop(self._deferred)
        self.records += record(format.DONE, block)
        self._vacant.append(block)
