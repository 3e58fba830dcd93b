"""Whether stitched views and aliases hold their data on this GPU, and how fast a view is."""

import ctypes
import functools
import random
import statistics
import struct
from ctypes import byref

from driver import MIB, Driver
from launcher import DEPENDENT_LAUNCH_CAPABILITY, Kernels
from outcomes import (
    NO_KERNELS,
    Failed,
    Outcome,
    Skipped,
    measured,
    outcome_of,
    publish,
    skipped,
    verdict,
)

from treering import core, simulation

HOLE_BYTES = 64 * MIB
ROUNDS = 200


class Bench:
    """Work goes to one stream, and reading waits for the whole device."""

    def __init__(self) -> None:
        self.cuda = Driver()
        self.counter = self.cuda.result("cuMemAlloc_v2", 8)
        # The simulator loads any image, so there the newest kernels are compiled and launched.
        self.capability = (
            DEPENDENT_LAUNCH_CAPABILITY if simulation.active() else self.cuda.capability()
        )

    @functools.cached_property
    def kernels(self) -> Kernels:
        return Kernels(self.cuda, self.capability)

    def stitched(self, size_bytes: int) -> tuple[int, list[int]]:
        """A block that treering has to stitch, and the live blocks between its parts."""
        allocator = core.Allocator.create()
        blocks = [allocator.alloc(0, HOLE_BYTES) for _ in range(2 * (size_bytes // HOLE_BYTES + 2))]
        for block in blocks[::2]:
            allocator.free(block)
        view = allocator.alloc(0, size_bytes)
        if allocator.stats(0).stitched_allocations == 0:
            raise Failed("treering did not stitch the block, so there is no view to check")
        return view, blocks[1::2]

    def aliases(self) -> tuple[int, int]:
        page = self.cuda.page_bytes
        handle = self.cuda.create(page)
        return self.cuda.view(handle, page), self.cuda.view(handle, page)

    def take_count(self) -> int:
        count: int = struct.unpack("Q", self.cuda.read(self.counter, 8))[0]
        self.cuda.write(self.counter, bytes(8))
        return count

    def wrong_words(self, address: int, size_bytes: int, seed: int) -> int:
        self.take_count()
        self.kernels.launch("count_wrong", address, size_bytes // 4, seed, self.counter)
        return self.take_count()

    def judge(self, wrong_words: int, address: int) -> Outcome:
        """Passes only if nothing was wrong and the same kernel does notice a wrong seed."""
        noticed = self.wrong_words(address, 4096, seed=1 << 31)
        if simulation.active():
            return skipped(NO_KERNELS)
        return verdict(wrong_words == 0 and noticed == 1024, wrong_words=wrong_words)


def copies_span_mappings(bench: Bench) -> Outcome:
    cuda, size = bench.cuda, 160 * MIB
    view, _ = bench.stitched(size)
    plain = cuda.result("cuMemAlloc_v2", size)
    data = (random.Random(0).randbytes(MIB + 1) * (size // MIB))[:size]
    cuda.write(view, data)
    cuda.call("cuMemcpyDtoD_v2", plain, view, size)
    out_of_it = cuda.read(plain, size) == data
    cuda.call("cuMemcpyDtoD_v2", view + 3, plain, size - 3)
    into_it = cuda.read(view, size) == data[:3] + data[:-3]
    cuda.call("cuMemsetD8_v2", view + 1, 0x5A, size - 1)
    filled = cuda.read(view, size) == data[:1] + b"\x5a" * (size - 1)
    return verdict(out_of_it and into_it and filled, out=out_of_it, into=into_it, filled=filled)


def kernels_use_a_view(bench: Bench) -> Outcome:
    size = 160 * MIB
    view, neighbours = bench.stitched(size)
    blocks = [(address, HOLE_BYTES) for address in neighbours] + [(view, size)]
    for seed, (address, size_bytes) in enumerate(blocks):
        bench.kernels.launch("fill", address, size_bytes // 4, seed)
    wrong = sum(bench.wrong_words(*block, seed) for seed, block in enumerate(blocks))
    for offset in range(0, size, MIB):  # The copy engine must see what the kernel wrote.
        wrong += bench.cuda.read(view + offset, 4) != struct.pack(
            "I", len(neighbours) + offset // 4
        )
    return bench.judge(wrong, view)


def one_kernel_uses_two_aliases(bench: Bench) -> Outcome:
    aliases, size = bench.aliases(), bench.cuda.page_bytes
    bench.kernels.launch("fill", aliases[0], size // 4, 0)
    for turn in range(ROUNDS):
        even, odd = aliases[turn % 2], aliases[1 - turn % 2]
        bench.kernels.launch("increment_through_both", even, odd, size // 4)
    return bench.judge(sum(bench.wrong_words(alias, size, ROUNDS) for alias in aliases), aliases[0])


def reuse_across_dependent_launches(bench: Bench) -> Outcome:
    if bench.capability < DEPENDENT_LAUNCH_CAPABILITY:
        raise Skipped("needs compute capability 9.0")
    aliases, size, kernels = bench.aliases(), bench.cuda.page_bytes, bench.kernels
    # A block for each multiprocessor leaves room for the next kernel to start.
    launch = functools.partial(kernels.launch, blocks=kernels.multiprocessors, overlap=True)
    bench.take_count()
    for owner in range(ROUNDS):  # Each has the page to itself, through the other address.
        if owner == 1:  # Both kernels are loaded now. Python is too slow to keep ahead of them.
            kernels.launch("spin", 100_000_000, blocks=1)
        launch("chained_fill", aliases[owner % 2], size // 4, owner)
        launch("chained_count_wrong", aliases[owner % 2], size // 4, owner, bench.counter)
    return bench.judge(bench.take_count(), aliases[0])


def bandwidth(bench: Bench) -> Outcome:
    cuda, kernels, size = bench.cuda, bench.kernels, 512 * MIB
    blocks = {"view": bench.stitched(size)[0], "plain": cuda.result("cuMemAlloc_v2", size)}
    times: dict[str, list[float]] = {name: [] for name in blocks}
    for _ in range(21):
        for name, address in blocks.items():
            kernels.launch("invert", address, size // 16)  # Hides the timed launch's latency.
            start = cuda.record(kernels.stream)
            kernels.launch("invert", address, size // 16)
            end, milliseconds = cuda.record(kernels.stream), ctypes.c_float()
            cuda.call("cuEventSynchronize", end)
            cuda.call("cuEventElapsedTime_v2", byref(milliseconds), start, end)
            times[name].append(milliseconds.value)
    if simulation.active():
        return skipped(NO_KERNELS)
    view, plain = (2 * size / 1e6 / statistics.median(times[name]) for name in blocks)
    return measured(view_gb_per_s=view, plain_gb_per_s=plain, ratio=view / plain)


def main() -> None:
    bench = Bench()
    checks = (
        copies_span_mappings,
        kernels_use_a_view,
        one_kernel_uses_two_aliases,
        reuse_across_dependent_launches,
        bandwidth,
    )
    publish({check.__name__: outcome_of(functools.partial(check, bench)) for check in checks})


if __name__ == "__main__":
    main()
