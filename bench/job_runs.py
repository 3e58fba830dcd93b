"""Runs the jobs of bench/workloads/ under `treering run --simulate`, each at most once."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from treering import simulation
from treering.replay.command import replay
from treering.reports import schema

WORKLOADS = Path(__file__).resolve().parent / "workloads"
NINE = (
    "gpt2_fixed",
    "gpt2_varlen",
    "llama_recompute_fixed",
    "llama_recompute_varlen",
    "bert_varlen",
    "resnet_multiscale",
    "llama_decode",
    "moe",
    "two_streams",
)
HELD_OUT = ("diffusion", "speech", "prefetch", "graph_network", "serving")
TINY = ("tiny_mixed", "tiny_small_tensors", "tiny_one_tensor")
# The prefix keeps them apart from the other files' jobs: there is a `serving` in both.
PATTERNS = (
    "pattern_long_decode",
    "pattern_serving",
    "pattern_survivors",
    "pattern_sharded_varlen",
    "pattern_four_streams",
    "pattern_empty_cache_each_step",
)
ALLOCATORS = ("treering", "native", "expandable")


@dataclass(frozen=True)
class Job:
    name: str
    allocator: str = "treering"
    capacity_bytes: int = simulation.DEFAULT_CAPACITY_BYTES
    length: int = 1

    @property
    def arguments(self) -> list[str]:
        script = (
            "workloads"
            if self.name in NINE
            else "patterns"
            if self.name in PATTERNS
            else "held_out"
        )
        name = self.name.removeprefix("pattern_")
        return [str(WORKLOADS / f"{script}.py"), name, f"--length={self.length}"]

    @property
    def trace_name(self) -> str:
        return f"{self.name}.trace" if self.length == 1 else f"{self.name}_x{self.length}.trace"


@dataclass(frozen=True)
class Finished:
    ran_out_of_memory: bool
    peak_host_bytes: int | None
    """None for a replay."""
    report: schema.Report

    @property
    def requested_bytes(self) -> int:
        return self.report["memory"]["peak_requested_bytes"]

    @property
    def reserved_bytes(self) -> int:
        return self.report["memory"]["peak_reserved_bytes"]

    @property
    def utilisation(self) -> float:
        return self.requested_bytes / self.reserved_bytes

    @property
    def driver(self) -> schema.Driver:
        assert self.report["driver"] is not None, "the simulator counts for every allocator"
        return self.report["driver"]

    @property
    def driver_ms(self) -> float:
        return self.driver["modelled_ms"] or 0.0

    @property
    def driver_ms_by_model(self) -> list[float]:
        return self.driver["modelled_ms_by_model"] or []


Runs = dict[str, dict[str, Finished]]
"""By job, then by allocator."""


def default_environment() -> dict[str, str]:
    """Without the caller's settings, which would change what is measured."""
    return {
        name: value
        for name, value in os.environ.items()
        if name == "TREERING_CACHE_DIR" or not name.startswith(("TREERING_", "PYTORCH_"))
    } | {"OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Measured:
    status: int
    output: str
    cpu_seconds: float
    peak_host_bytes: int


def measure(command: list[str]) -> Measured:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=default_environment())
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(process.returncode, log.read(), cpu_seconds, usage.ru_maxrss << 10)


def _replayed(trace: Path, capacity_bytes: int) -> Finished:
    report = replay(trace, capacity_bytes, with_peers=False)
    return Finished(report["out_of_memory"] is not None, None, report)


@dataclass
class JobRuns:
    """Each run on the default device leaves a file in `scratch`: treering's its trace, and a peer's
    its result. Neither depends on treering's heap, so someone who is tuning that can reuse them.
    A job that has a trace in `old_traces` is replayed on treering, rather than run."""

    build: Path
    scratch: Path
    old_traces: Path | None = None
    reuse_peers: bool = False
    parallel: int = 1
    snapshots: Sequence[Path] = ()
    _finished: dict[Job, Finished] = field(default_factory=dict, init=False)

    def run(self, jobs: Iterable[Job]) -> dict[Job, Finished]:
        wanted = list(jobs)
        new = [job for job in wanted if job not in self._finished]
        with ThreadPoolExecutor(self.parallel) as pool:
            for number, (job, done) in enumerate(zip(new, pool.map(self._get, new), strict=True)):
                print(f"  [{number + 1}/{len(new)}] {job.name} on {job.allocator}", file=sys.stderr)
                self._finished[job] = done
        return {job: self._finished[job] for job in wanted}

    def under_each(self, names: Sequence[str]) -> Runs:
        done = self.run(Job(name, allocator) for name in names for allocator in ALLOCATORS)
        return {name: {each: done[Job(name, each)] for each in ALLOCATORS} for name in names}

    def traces(self, names: Iterable[str], length: int = 1) -> dict[str, Path]:
        jobs = [Job(name, length=length) for name in names]
        self.run(job for job in jobs if not self._old_trace(job))
        return {job.name: self._old_trace(job) or self.scratch / job.trace_name for job in jobs}

    def _old_trace(self, job: Job) -> Path | None:
        path = self.old_traces / job.trace_name if self.old_traces else None
        return path if path and path.exists() else None

    def _get(self, job: Job) -> Finished:
        if job.allocator == "treering":
            trace = self._old_trace(job)
            return _replayed(trace, job.capacity_bytes) if trace else self._run(job)
        saved = self.scratch / f"{job.name}.{job.allocator}.json"
        if not (self.reuse_peers and saved.exists()):
            saved.write_text(json.dumps(asdict(self._run(job))))
        return Finished(**json.loads(saved.read_text()))

    def _run(self, job: Job) -> Finished:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            report, trace = Path(name, "report.json"), Path(name, "trace")
            records = job == Job(job.name, length=job.length)
            command = [sys.executable, "-m", "treering", "run", f"--simulate={job.capacity_bytes}"]
            command += [f"--allocator={job.allocator}", f"--report={report}"]
            command += [f"--trace={trace}"] * records
            command += job.arguments
            done = measure(command)
            # The only failure that is a result is running out on a device that was made small.
            is_small = job.capacity_bytes < simulation.DEFAULT_CAPACITY_BYTES
            if done.status and not (is_small and "OutOfMemoryError" in done.output):
                raise RuntimeError(f"{job} failed:\n{done.output[-4000:]}")
            if records:
                trace.replace(self.scratch / job.trace_name)
            return Finished(bool(done.status), done.peak_host_bytes, json.loads(report.read_text()))
