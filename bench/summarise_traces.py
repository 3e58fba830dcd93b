"""Replays recordings and prints a line of figures for each: the quick loop for tuning the heap.

Usage: summarise_traces.py [--tight] [--no-stitching] [--shared-pages] TRACE...
"""

import argparse
import statistics
from pathlib import Path

import results
from replay_figures import TIGHT, growth, last_half, utilisation

from treering.base import core
from treering.replay import engine, readers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--tight", action="store_true", help=f"on a device of {TIGHT} x the peak")
    parser.add_argument("--no-stitching", action="store_true")
    parser.add_argument("--shared-pages", action="store_true")
    arguments = parser.parse_args()
    flags = core.Flags(
        core.Flags.NO_STITCHING * arguments.no_stitching
        | core.Flags.SHARED_PAGES * arguments.shared_pages
    )
    header = "trace|used|driver ms|2nd model|3rd model|last call|waits|syncs|failed|mappings"
    table = [f"{header}|last half: ms/step|steps|address GiB|views|host MiB".split("|")]
    outcomes = []
    for path in arguments.traces:
        history = readers.read_path(path)
        outcome = engine.play(history, flags=flags, timeline=True)
        if arguments.tight:
            capacity_bytes = int(TIGHT * outcome.total("peak_requested_bytes"))
            outcome = engine.play(history, capacity_bytes, flags, timeline=True)
        outcomes.append(outcome)
        late = last_half(outcome.timeline)
        table.append(
            [
                path.name.partition(".")[0],
                f"{utilisation(outcome):.4f}",
                *(f"{each:.1f}" for each in outcome.modelled_ms_by_model),
                f"{outcome.last_call_generation}/{outcome.generations}",
                *(str(outcome.total(name)) for name in ("waits", "device_synchronizations")),
                str(outcome.total("failures")),
                str(max(generation.mappings for generation in outcome.timeline)),
                f"{late.driver_ms_per_step:.3f}",
                f"{late.share_of_steps_with_calls:.1%}",
                growth(late.address_space_bytes, 1 << 30),
                growth(late.views),
                growth(late.host_bytes, 1 << 20, 1),
            ]
        )
    print(results.markdown(table))
    used = [utilisation(outcome) for outcome in outcomes]
    driver_ms = sum(outcome.modelled_ns for outcome in outcomes) / 1e6
    print(f"worst {min(used):.4f}, mean {statistics.mean(used):.4f}, driver {driver_ms:.1f} ms")


if __name__ == "__main__":
    main()
