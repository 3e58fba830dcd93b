"""The benchmarks of driver calls. They are deterministic, and all on the simulator."""

import dataclasses

import hunt_path  # noqa: F401
from hunt.judge import time_ratio
from job_runs import ALLOCATORS, NINE, JobRuns
from replay_figures import growth, last_half, utilisation
from results import Result, by_model

from treering.replay import engine, readers

MIB, GIB = 1 << 20, 1 << 30


def fixed_shapes(runs: JobRuns) -> Result:
    done = runs.under_each(("gpt2_fixed", "llama_recompute_fixed"))
    last = {
        name: {each: run.driver["last_call_generation"] for each, run in by_allocator.items()}
        for name, by_allocator in done.items()
    }
    latest = max(generations["treering"] for generations in last.values())
    return Result(
        "Driver calls in the fixed-shape jobs",
        "none after generation 3",
        f"the last is in generation {latest}",
        latest <= 3,
        [["Job", *ALLOCATORS]] + [[name, *map(str, last[name].values())] for name in last],
        dict(last),
    )


def driver_time(runs: JobRuns) -> Result:
    done = runs.under_each(NINE)
    times = {
        name: {each: run.driver_ms_by_model for each, run in done[name].items()} for name in NINE
    }
    ratios = {name: time_ratio(ms["treering"], ms["expandable"]) for name, ms in times.items()}
    worst = max(NINE, key=ratios.__getitem__)
    table = [["Modelled ms, by model", *ALLOCATORS, "Time ratio"]]
    table += [[name, *map(by_model, times[name].values()), f"{ratios[name]:.2f}"] for name in NINE]
    return Result(
        "Modelled driver time on each of the nine jobs",
        "at most twice expandable segments' plus 100 ms, under each model",
        f"time ratio {ratios[worst]:.2f} at worst ({worst})",
        ratios[worst] <= 1,
        table,
        {name: {"modelled_ms_by_model": times[name], "ratio": ratios[name]} for name in NINE},
    )


def long_runs(runs: JobRuns) -> Result:
    traces = runs.traces(("gpt2_varlen", "bert_varlen", "moe"), length=10)
    outcomes = {
        name: engine.play(readers.read_path(path), timeline=True) for name, path in traces.items()
    }
    late = {name: last_half(outcome.timeline) for name, outcome in outcomes.items()}
    slowest = max(half.driver_ms_per_step for half in late.values())
    busiest = max(half.share_of_steps_with_calls for half in late.values())
    most_growth = max(
        after / max(before, 1) - 1
        for half in late.values()
        for before, after in (half.address_space_bytes, half.views, half.host_bytes)
    )
    header = "Job|Utilisation|Driver ms a step|Steps with a call|Address space, GiB|Views|Host, MiB"
    table = [header.split("|")] + [
        [
            name,
            f"{utilisation(outcomes[name]):.3f}",
            f"{half.driver_ms_per_step:.3f}",
            f"{half.share_of_steps_with_calls:.1%}",
            growth(half.address_space_bytes, GIB),
            growth(half.views),
            growth(half.host_bytes, MIB, 1),
        ]
        for name, half in late.items()
    ]
    return Result(
        "Last half of runs ten times as long",
        "0.5 ms a step, calls in 5% of steps, level (within 10%)",
        f"at worst {slowest:.2f} ms, {busiest:.1%} of steps, growth {most_growth:.0%}",
        slowest <= 0.5 and busiest <= 0.05 and most_growth <= 0.1,
        table,
        {name: dataclasses.asdict(half) for name, half in late.items()},
    )
