"""The benchmarks of bytes reserved. They are deterministic, and all on the simulator."""

import statistics

from job_runs import ALLOCATORS, HELD_OUT, NINE, TINY, Job, JobRuns, Runs
from replay_figures import TIGHT
from replay_figures import utilisation as replayed_utilisation
from results import Result, Table

from treering.base import core
from treering.replay import engine, readers

MIB, GIB = 1 << 20, 1 << 30


def _figures(done: Runs) -> dict[str, object]:
    return {
        name: {
            allocator: {
                "peak_requested_bytes": run.requested_bytes,
                "peak_reserved_bytes": run.reserved_bytes,
                "utilisation": run.utilisation,
                "driver": run.driver,
                "verdict": run.report["verdict"],
                "peak_host_bytes": run.peak_host_bytes,
            }
            for allocator, run in by_allocator.items()
        }
        for name, by_allocator in done.items()
    }


def _utilisation_table(done: Runs) -> Table:
    return [["Job", "Requested, GiB", *ALLOCATORS]] + [
        [name, f"{runs['treering'].requested_bytes / GIB:.2f}"]
        + [f"{run.utilisation:.3f}" for run in runs.values()]
        for name, runs in done.items()
    ]


def _behind_a_peer(done: Runs) -> list[str]:
    return [
        name
        for name, runs in done.items()
        if runs["treering"].utilisation < max(run.utilisation for run in runs.values())
    ]


def utilisation(runs: JobRuns) -> Result:
    done = runs.under_each(NINE)
    used = {each: [done[name][each].utilisation for name in NINE] for each in ALLOCATORS}
    worst, mean = min(used["treering"]), statistics.mean(used["treering"])
    behind = _behind_a_peer(done)
    means = ["Mean", "", *(f"{statistics.mean(values):.3f}" for values in used.values())]
    return Result(
        "Utilisation on the nine jobs",
        "each 0.98, mean 0.99, never below PyTorch",
        f"worst {worst:.4f}, mean {mean:.4f}, below PyTorch on {', '.join(behind) or 'none'}",
        worst >= 0.98 and mean >= 0.99 and not behind,
        [*_utilisation_table(done), means],
        _figures(done),
    )


def tight(runs: JobRuns) -> Result:
    roomy = runs.run(map(Job, NINE))
    done = runs.run(
        Job(job.name, capacity_bytes=int(TIGHT * run.requested_bytes)) for job, run in roomy.items()
    )
    finished = sum(not run.ran_out_of_memory for run in done.values())
    syncs = sum(run.driver["device_synchronizations"] for run in done.values())
    table = [["Job", "Finished", "Waits for a stream", "For the device", "Driver, ms"]] + [
        [
            job.name,
            "no" if run.ran_out_of_memory else "yes",
            str(run.driver["synchronizations"] - run.driver["device_synchronizations"]),
            str(run.driver["device_synchronizations"]),
            f"{run.driver_ms:,.0f}",
        ]
        for job, run in done.items()
    ]
    return Result(
        f"On a device of {TIGHT} times the peak request",
        "all finish, no device synchronisation",
        f"{finished} of {len(done)} finish, {syncs} synchronisations",
        finished == len(done) and not syncs,
        table,
        {
            job.name: {"finished": not run.ran_out_of_memory, "driver": run.driver}
            for job, run in done.items()
        },
    )


def tiny(runs: JobRuns) -> Result:
    done = runs.under_each(TINY)
    over = [
        name
        for name, by_allocator in done.items()
        if by_allocator["treering"].reserved_bytes > by_allocator["native"].reserved_bytes
    ]
    table = [["Reserved, MiB", "Requested", *ALLOCATORS]] + [
        [name, f"{by_allocator['treering'].requested_bytes / MIB:.1f}"]
        + [f"{run.reserved_bytes / MIB:.0f}" for run in by_allocator.values()]
        for name, by_allocator in done.items()
    ]
    return Result(
        "Jobs that need 10 MiB",
        "reserve no more than the native allocator",
        f"more than PyTorch on {', '.join(over) or f'none of {len(done)}'}",
        not over,
        table,
        _figures(done),
    )


def held_out(runs: JobRuns) -> Result:
    done = runs.under_each(HELD_OUT)
    table = _utilisation_table(done)
    table[0].append("Driver ms, in that order")
    for row, by_allocator in zip(table[1:], done.values(), strict=True):
        row.append(" / ".join(f"{run.driver_ms:,.0f}" for run in by_allocator.values()))
    worst = min(by_allocator["treering"].utilisation for by_allocator in done.values())
    summary = f"worst {worst:.4f}, below PyTorch on {', '.join(_behind_a_peer(done)) or 'none'}"
    return Result("Utilisation on the held-out jobs", "", summary, None, table, _figures(done))


def switches(runs: JobRuns) -> Result:
    histories = [readers.read_path(path) for path in runs.traces(NINE).values()]
    table = [["Setting", "Worst utilisation", "Mean", "Driver ms, summed", "Waits"]]
    figures = {}
    for label, flags in (
        ("default", core.Flags.NONE),
        ("--shared-pages", core.Flags.SHARED_PAGES),
        ("--no-stitching", core.Flags.NO_STITCHING),
    ):
        outcomes = [engine.play(history, flags=flags) for history in histories]
        if any(outcome.total("failures") for outcome in outcomes):
            raise RuntimeError(f"a job does not fit the device with {label}")
        used = [replayed_utilisation(outcome) for outcome in outcomes]
        driver_ms = sum(outcome.modelled_ns for outcome in outcomes) / 1e6
        waits = sum(
            each.total("waits") + each.total("device_synchronizations") for each in outcomes
        )
        table.append(
            [
                label,
                f"{min(used):.3f}",
                f"{statistics.mean(used):.3f}",
                f"{driver_ms:,.0f}",
                f"{waits:,}",
            ]
        )
        figures[label] = {
            "utilisation": dict(zip(NINE, used, strict=True)),
            "driver_ms": driver_ms,
            "waits": waits,
        }
    summary = ", ".join(f"{row[0]} {row[2]}" for row in table[1:])
    return Result("Mean utilisation with each switch", "", summary, None, table, figures)
