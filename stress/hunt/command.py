"""Plays programs through treering and both of PyTorch's allocators, and prints treering's losses.

The ratios are simulated, and above these a promise is broken: fit 1, memory 1.01, time 1.
"""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hunt import baseline, description, judge
from hunt.cache import ROOT, Cache
from hunt.description import FIRST_HELD_OUT_SEED, MIB, Program
from treering.errors import TreeringError
from treering.replay import format, readers
from treering.replay.history import History

Subject = Program | Path
"""A program, or the file of a recording."""


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        first, _, end = part.partition(":")
        span = range(int(first), int(end or int(first) + 1))
        if span.start < 0 or span.stop > FIRST_HELD_OUT_SEED:
            raise argparse.ArgumentTypeError(
                f"seeds go from 0 to {FIRST_HELD_OUT_SEED - 1}: the rest are kept for `make bench`"
            )
        seeds += span
    return seeds


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("stress/hunt", description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, help="recordings, or programs in files named *.json")
    add("--seeds", type=_seeds, default=[], help="such as 0:200 or 7,12")
    add("--no-fit", action="store_true", help="leave out the smallest device, which is quicker")
    add("--all", action="store_true", help="print the programs that lose nothing too")
    add("--verbose", action="store_true", help="print each allocator's figures, and the program")
    add("--write-traces", type=Path, metavar="DIRECTORY", help="save each program as a trace")
    add("--sim-seed", type=int, help="another order of completion")
    add("--parallel", type=int, default=1, help="programs to judge at once")
    add("--cache", type=Path, default=ROOT / "build/hunt", metavar="DIRECTORY")
    arguments = parser.parse_args()
    if not arguments.files and not arguments.seeds:
        parser.error("name some files, or --seeds")
    return arguments


def _subjects(arguments: argparse.Namespace) -> dict[str, Subject]:
    subjects: dict[str, Subject] = {
        str(seed): description.draw_program(seed) for seed in arguments.seeds
    }
    for path in arguments.files:
        is_program = path.suffix == ".json"
        subjects[path.name] = (
            description.from_data(json.loads(path.read_text())) if is_program else path
        )
    return subjects


def _write_trace(history: History, path: Path) -> None:
    with path.open("wb") as file:
        file.write(format.HEADER.pack(format.MAGIC, format.VERSION, 0, True, True))
        pending = bytearray()
        for operation, subject, value in format.decode(history.records):
            has_value = operation in (format.STREAM, format.ALLOC)
            pending += format.record(operation, subject, value if has_value else None)
            if len(pending) > format.MAX_CHUNK_BYTES // 2:
                file.write(format.chunk(bytes(pending)))
                pending.clear()
        file.write(format.chunk(bytes(pending)) * bool(pending) + format.chunk(b""))


def _play_line(label: str, play: baseline.Play) -> str:
    times = " / ".join(f"{each:,.0f}" for each in play.driver_ms)
    return (
        f"    {label:<28}{play.peak_reserved_bytes / MIB:>9,.0f} MiB, {times} ms, "
        f"{play.waits} waits{'' if play.finished else ', OUT OF MEMORY'}"
    )


def _details(subject: Subject, verdict: judge.Verdict) -> list[str]:
    lines = [
        f"    {'requested':<28}{verdict.on_roomy.peak_requested_bytes / MIB:>9,.0f} MiB",
        _play_line("native", verdict.roomy.native),
        _play_line("expandable", verdict.roomy.expandable),
        _play_line("treering", verdict.on_roomy),
    ]
    if verdict.tight and verdict.on_tight:
        device = f"{verdict.tight.capacity_bytes // MIB:,} MiB"
        lines.append(_play_line("expandable, its smallest", verdict.tight.expandable))
        lines.append(_play_line(f"treering in {device}", verdict.on_tight))
    if isinstance(subject, Program):
        lines.append(f"    {json.dumps(description.to_data(subject))}")
    return lines


def _verdict_line(name: str, subject: Subject, verdict: judge.Verdict) -> str:
    ratios = "  ".join(
        f"{promise} {ratio:.3f}{'*' if promise in verdict.broken else ' '}"
        for promise, ratio in verdict.ratios.items()
    )
    outline = description.outline(subject) if isinstance(subject, Program) else ""
    return f"{name:>6}  {ratios} {outline}".rstrip()


def _judge_all(arguments: argparse.Namespace) -> int:
    subjects, cache = _subjects(arguments), Cache(arguments.cache)

    def judge_one(name: str) -> judge.Verdict:
        subject = subjects[name]
        if isinstance(subject, Path):
            history = readers.read_path(subject)
        else:
            history = cache.history(subject)
            if arguments.write_traces:
                arguments.write_traces.mkdir(parents=True, exist_ok=True)
                _write_trace(history, arguments.write_traces / f"{Path(name).stem}.trace")
        try:
            return judge.judge(history, cache, fit=not arguments.no_fit)
        except TreeringError as error:
            raise TreeringError(f"{name}: {error}") from None

    verdicts = []
    with ThreadPoolExecutor(arguments.parallel) as pool:
        for name, verdict in zip(subjects, pool.map(judge_one, subjects), strict=True):
            verdicts.append(verdict)
            if verdict.broken or arguments.all or len(subjects) == 1:
                details = _details(subjects[name], verdict) if arguments.verbose else []
                print(_verdict_line(name, subjects[name], verdict), *details, sep="\n", flush=True)
    for name, tally in judge.tally(verdicts).items():
        print(
            f"{name:<10}  worst {tally.worst:.3f}  median {tally.median:.3f}  "
            f"lost {tally.lost} of {tally.count} ({tally.lost / tally.count:.1%})"
        )
    return int(any(verdict.broken for verdict in verdicts))


def main() -> int:
    """Returns 1 if a promise was broken, and 2 if something could not be played."""
    arguments = _arguments()
    if arguments.sim_seed is not None:
        os.environ["TREERING_SIM_SEED"] = str(arguments.sim_seed)
    try:
        baseline.installed_peers()
        return _judge_all(arguments)
    except (TreeringError, OSError) as error:
        print(f"stress/hunt: {error}", file=sys.stderr)
        return 2
