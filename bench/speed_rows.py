"""The benchmarks of host time. Each is a ratio to a peer, and runs one process at a time."""

import contextlib
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any

import request_list
from job_runs import ALLOCATORS, NINE, JobRuns, default_environment
from results import Result

from treering import simulation

HERE = Path(__file__).resolve().parent
# A shared core can run at half speed for seconds on end, which is longer than one turn.
C10_ROUNDS = 3
C_ALLOCATORS = ("treering", "jemalloc", "jemalloc_tcache")
Timings = dict[str, dict[str, dict[str, float]]]
"""By allocator, then by job."""


def _simulated() -> dict[str, str]:
    """With a device so large that no allocator has to empty its cache."""
    environment = default_environment()
    return environment | simulation.environment(256 << 30, base=environment)


def _json_of(*command: object) -> Any:
    done = subprocess.run(list(map(str, command)), env=_simulated(), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def _program(runs: JobRuns, name: str) -> Path:
    path = runs.build / "bench" / name
    if not path.exists():
        raise RuntimeError(f"{path} is not built: install jemalloc 5.3, then run `make build`")
    return path


def _request_lists(runs: JobRuns, names: Sequence[str]) -> list[Path]:
    paths = []
    for name, trace in runs.traces(names).items():
        paths.append(runs.scratch / f"{name}.requests")
        request_list.write(trace, paths[-1])
    return paths


def _answer(timer: "subprocess.Popen[str]", question: object = None) -> str:
    assert timer.stdin and timer.stdout
    if question:
        print(question, file=timer.stdin, flush=True)
    if answer := timer.stdout.readline():
        return answer
    raise RuntimeError(f"{timer.args!r} failed")


def _through_c10(runs: JobRuns, names: Sequence[str], thread_count: int) -> Timings:
    """The allocators take turns at each job, so that the machine's drift affects them alike."""
    lists = _request_lists(runs, names)
    timings: Timings = {each: {} for each in ALLOCATORS}
    with contextlib.ExitStack() as stack:
        timers = {}
        for each in ALLOCATORS:
            command = (sys.executable, HERE / "c10_speed.py", each, str(thread_count), runs.scratch)
            timers[each] = stack.enter_context(
                subprocess.Popen(command, env=_simulated(), stdin=PIPE, stdout=PIPE, text=True)
            )
            _answer(timers[each])
        for name, path in list(zip(names, lists, strict=True)) * C10_ROUNDS:
            for each, timer in timers.items():
                timing = json.loads(_answer(timer, path))
                best = timings[each].get(name, timing)
                timings[each][name] = min(timing, best, key=lambda one: one["pair_ns"])
    return timings


def _compare(timings: Timings, peers: Sequence[str]) -> tuple[list[list[str]], float, float]:
    """Returns the table, then the least and the mean of treering's lead over the fastest peer."""
    table = [["Nanoseconds", *timings, "Times faster", "treering's driver calls"]]
    leads = []
    for name, ours in timings["treering"].items():
        leads.append(min(timings[peer][name]["pair_ns"] for peer in peers) / ours["pair_ns"])
        times = [f"{by_job[name]['pair_ns']:.0f}" for by_job in timings.values()]
        table.append([name, *times, f"{leads[-1]:.1f}", f"{ours['driver_calls']:,}"])
    return table, min(leads), statistics.geometric_mean(leads)


def c10(runs: JobRuns) -> Result:
    timings = _through_c10(runs, NINE, 1)
    table, least, mean = _compare(timings, ("native", "expandable"))
    return Result(
        "Allocation and free through c10::Allocator",
        "4 times faster than both PyTorch allocators",
        f"{mean:.1f} times faster than PyTorch (geometric mean), at least {least:.1f}",
        least >= 4,
        table,
        dict(timings),
    )


def c_api(runs: JobRuns) -> Result:
    program = _program(runs, "bench_api_speed")
    timings: Timings = {each: {} for each in C_ALLOCATORS}
    for name, path in zip(NINE, _request_lists(runs, NINE), strict=True):
        for each in C_ALLOCATORS:
            timings[each][name] = _json_of(program, each, path)
    table, least, mean = _compare(timings, C_ALLOCATORS[1:])
    return Result(
        "The same through the C API",
        "faster than a jemalloc arena with extent hooks",
        f"{mean:.1f} times faster than jemalloc (geometric mean), at least {least:.1f}",
        least > 1,
        table,
        dict(timings),
    )


def scaling(runs: JobRuns) -> Result:
    program = _program(runs, "bench_heap_scaling")
    cases = ((1000, 1000), (1_000_000, 1000), (1_000_000, 1_000_000))
    timings = {
        each: [_json_of(program, each, *case) for case in cases] for each in C_ALLOCATORS[:2]
    }
    table = [["Allocator", "Live blocks", "Being replaced", "Instructions", "Mean ns", "p99.9 ns"]]
    for each, by_case in timings.items():
        for case, timing in zip(cases, by_case, strict=True):
            numbers = (*case, timing["instructions"], timing["pair_ns"], timing["p999_ns"])
            table.append([each, *(f"{number:,.0f}" for number in numbers)])
    few, *many = timings["treering"]
    work = max(each["instructions"] for each in many) / few["instructions"]
    times = " to ".join(f"{each['pair_ns'] / few['pair_ns']:.1f}" for each in many)
    return Result(
        "1,000,000 live blocks against 1,000",
        "no search that grows (instructions within 1.25 times)",
        f"{work:.2f} times the instructions, {times} times the time, "
        f"p99.9 {max(each['p999_ns'] for each in many):,} ns",
        work <= 1.25,
        table,
        {"cases": cases, **timings},
    )


def threads(runs: JobRuns) -> Result:
    timings = _through_c10(runs, ("gpt2_fixed", "resnet_multiscale", "llama_decode"), 2)
    table, least, mean = _compare(timings, ("native",))
    return Result(
        "Two threads on their own streams",
        "no slower than the native allocator",
        f"{mean:.1f} times faster (geometric mean), at least {least:.1f}",
        least >= 1,
        table,
        dict(timings),
    )


def diagnosis(runs: JobRuns) -> Result:
    figures = _json_of(sys.executable, HERE / "diagnosis_overhead.py")
    tools = ("treering", "watch mode")
    table = [["GPT-2 step", "No tool, ms", *(f"{tool} (least to most)" for tool in tools)]]
    table[0].append("A tiny step among 0 and 200,000 tensors, ms")
    for job in ("healthy", "leaking"):
        ratios = (
            "{ratio:.3f} ({least:.3f} to {most:.3f})".format(**figures[job][t]) for t in tools
        )
        among_many = "{:.2f} and {:.2f}".format(*figures["among_many_tensors"][job])
        table.append([job, f"{figures[job]['baseline_ms_per_step']:.1f}", *ratios, among_many])
    healthy, leaking = (figures[job]["treering"]["ratio"] for job in ("healthy", "leaking"))
    search_seconds = figures["holder_search"]["longest_step_seconds"]
    return Result(
        "Diagnosis on treering: a healthy step, a leaking run, a million objects",
        "1.02 times, 1.10 times, 2 s",
        f"{healthy:.3f} times, {leaking:.3f} times, {search_seconds:.2f} s",
        healthy <= 1.02 and leaking <= 1.10 and search_seconds < 2,
        table,
        figures,
    )
