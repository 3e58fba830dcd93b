"""Plays programs through treering and both of PyTorch's allocators, and prints treering's losses.

The ratios are simulated, and above these a promise is broken: fit 1, memory 1.01, time 1.
"""

import argparse
import functools
import json
import os
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hunt import baseline, description, files, judge, search, shrink, wording
from hunt.cache import ROOT, Cache
from hunt.description import FIRST_HELD_OUT_SEED, Program
from treering.base.errors import TreeringError
from treering.replay import readers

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
    add("--search", choices=judge.LIMITS, help="first mutate each program toward a worse ratio")
    add("--rounds", type=int, default=200, help="mutations to try in a search")
    add("--shrink", type=Path, metavar="DIRECTORY", help="reduce each loss, and save it as a case")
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
        subjects[path.name] = files.read_case(path).program if path.suffix == ".json" else path
    return subjects


def _ratio(promise: str, program: Program) -> float:
    """Mutants are seen once, so they are not cached."""
    cache = Cache(None)
    return judge.judge(cache.history(program), cache, fit=promise == "fit").ratios[promise]


def _searched(name: str, program: Program, promise: str, rounds: int) -> Program:
    ratio_of = functools.partial(_ratio, promise)
    for worse, ratio in search.climb(program, ratio_of, rounds, zlib.crc32(name.encode())):
        print(f"{name:>6}  searching: {promise} {ratio:.3f}", file=sys.stderr)
        program = worse
    return program


def _save_shrunk(name: str, program: Program, promise: str, ratio: float, directory: Path) -> None:
    """The case keeps half of the loss, or it would end up on the limit."""
    limit = judge.LIMITS[promise]
    enough = min((limit + ratio) / 2, 2 * limit)
    small = shrink.shrink(program, lambda candidate: _ratio(promise, candidate) >= enough)
    note = f"{promise} was {_ratio(promise, small):.3f} when this was shrunk"
    path = directory / f"{promise}_{Path(name).stem}.json"
    files.write_case(files.Case(small, note), path)
    print(f"        {path}: {note}: {description.outline(small)}", flush=True)


def _print_verdict(name: str, subject: Subject, verdict: judge.Verdict, verbose: bool) -> None:
    line, details = f"{name:>6}  {wording.ratios(verdict)}", wording.details(verdict)
    if isinstance(subject, Program):
        line += f" {description.outline(subject)}"
        details.append(json.dumps(description.to_data(subject)))
    print(line, *(details if verbose else ()), sep="\n    ", flush=True)


def _judge_one(
    arguments: argparse.Namespace, name: str, subject: Subject
) -> tuple[Subject, judge.Verdict]:
    cache = Cache(arguments.cache)
    try:
        if isinstance(subject, Path):
            history = readers.read_path(subject)
        else:
            if arguments.search:
                subject = _searched(name, subject, arguments.search, arguments.rounds)
            history = cache.history(subject)
            if arguments.write_traces:
                files.write_trace(history, arguments.write_traces / f"{Path(name).stem}.trace")
        return subject, judge.judge(history, cache, fit=not arguments.no_fit)
    except TreeringError as error:
        raise TreeringError(f"{name}: {error}") from None


def _judge_all(arguments: argparse.Namespace) -> int:
    subjects = _subjects(arguments)
    prints_all = arguments.all or arguments.search or len(subjects) == 1
    verdicts = []
    with ThreadPoolExecutor(arguments.parallel) as pool:
        judged = pool.map(functools.partial(_judge_one, arguments), subjects, subjects.values())
        for name, (subject, verdict) in zip(subjects, judged, strict=True):
            verdicts.append(verdict)
            if verdict.broken or prints_all:
                _print_verdict(name, subject, verdict, arguments.verbose)
            if arguments.shrink and isinstance(subject, Program):
                for promise in verdict.broken:
                    _save_shrunk(name, subject, promise, verdict.ratios[promise], arguments.shrink)
    for name, tally in judge.tally(verdicts).items():
        print(wording.tally(name, tally))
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
