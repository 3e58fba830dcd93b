"""The worst case: memory stranded in partly used pages, beside PyTorch's two allocators.

Each pattern allocates about 2 GiB, frees part of it in a way that is meant to hurt, and empties the
cache. What is then reserved but not live is stranded: only requests that fit the holes can use it.
Each runs on an empty heap, and again on one that a single huge tensor has just left, where
treering's pages are at their largest.
"""

import argparse
import json
import subprocess
import sys

KIB = 1 << 10
MIB = 1 << 20
TOTAL_BYTES = 2048 * MIB
ALLOCATORS = ("treering", "native", "expandable")

# One period of each pattern: the size that is kept, then the sizes that are freed.
PATTERNS = {
    "every other 1.5 MiB block": (1536 * KIB, [1536 * KIB]),
    "15 of every 16 blocks of 1.5 MiB": (1536 * KIB, [1536 * KIB] * 15),
    "every other 64 KiB block": (64 * KIB, [64 * KIB]),
    "31 of every 32 blocks of 64 KiB": (64 * KIB, [64 * KIB] * 31),
    "every other 13 MiB block": (13 * MIB, [13 * MIB]),
    "every other 51 MiB block": (51 * MIB, [51 * MIB]),
    "63 MiB blocks between 1.5 MiB ones": (1536 * KIB, [63 * MIB]),
    "63 MiB blocks between 4-byte ones": (4, [63 * MIB]),
}


HEAPS = ("an empty heap", "a heap left by one 2 GiB tensor")
Results = dict[str, dict[str, tuple[int, int]]]
"""Live and stranded bytes, by heap and pattern."""


def measure(after_huge_tensor: bool) -> dict[str, tuple[int, int]]:
    import torch

    def allocate(size_bytes: int) -> torch.Tensor:
        return torch.empty(size_bytes, dtype=torch.uint8, device="cuda")

    results = {}
    for name, (kept_bytes, freed_sizes) in PATTERNS.items():
        if after_huge_tensor:
            allocate(TOTAL_BYTES)
        kept: list[torch.Tensor] = []
        freed: list[torch.Tensor] = []
        for _ in range(TOTAL_BYTES // (kept_bytes + sum(freed_sizes))):
            kept.append(allocate(kept_bytes))
            freed.extend(map(allocate, freed_sizes))
        freed.clear()
        torch.cuda.empty_cache()
        live_bytes = kept_bytes * len(kept)
        results[name] = (live_bytes, torch.cuda.memory_reserved() - live_bytes)
        kept.clear()
        torch.cuda.empty_cache()
    return results


def measure_under(allocator: str) -> Results:
    command = ["run", "--simulate", "--allocator", allocator, __file__, "--measure"]
    child = subprocess.run(
        [sys.executable, "-m", "treering", *command], capture_output=True, text=True
    )
    if child.returncode != 0:
        sys.exit(f"The run under {allocator} failed:\n{child.stderr}")
    results: Results = json.loads(child.stdout)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().measure:
        print(json.dumps({heap: measure(heap != HEAPS[0]) for heap in HEAPS}))
        return
    results = [measure_under(allocator) for allocator in ALLOCATORS]
    print("MiB stranded after empty_cache(), of 2,048 allocated (simulated)")
    for heap in HEAPS:
        print(f"\n| Freed, on {heap} | Live | {' | '.join(ALLOCATORS)} |")
        print("| --- |" + " ---: |" * (1 + len(ALLOCATORS)))
        for name in PATTERNS:
            sizes = [results[0][heap][name][0], *(result[heap][name][1] for result in results)]
            print(f"| {name} | {' | '.join(f'{size / MIB:,.0f}' for size in sizes)} |")


if __name__ == "__main__":
    main()
