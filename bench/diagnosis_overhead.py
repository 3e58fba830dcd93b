"""What diagnosis costs: the host time of GPT-2 steps, of steps among many live tensors, and of a
search among a million objects.

Each ratio is to PyTorch's native allocator with no tool, on the simulator. The jobs are forked from
one parent and take turns a step at a time, so that they share a memory layout and the machine's
noise. Times are CPU times of whole processes. The last line printed is JSON.
"""

import argparse
import functools
import gc
import importlib
import json
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import treering
from treering import simulation

WARM_UP_STEPS = 3
BASELINE = "no tool"
TOOLS = {BASELINE: None, "treering": "treering", "watch mode": "native"}
MANY_TENSORS = 200_000
FORK = multiprocessing.get_context("fork")


def install(allocator: str, directory: str) -> None:
    """With everything on, the report file included."""
    treering.install(allocator=allocator, report=os.path.join(directory, f"{os.getpid()}.json"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def gpt2_step(leaks: bool) -> Callable[[], None]:
    import torch
    import transformers

    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).train()
    optimizer = torch.optim.AdamW(model.parameters())
    predictions = []

    def step() -> None:
        tokens = torch.zeros(4, 512, dtype=torch.long, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            output = model(input_ids=tokens, labels=tokens)
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if leaks:
            predictions.append(output.logits[:, -1].detach().clone())

    return step


def serve_steps(pipe: Connection, allocator: str | None, leaks: bool, directory: str) -> None:
    if allocator is not None:
        install(allocator, directory)
    step = gpt2_step(leaks)
    while pipe.recv():
        started = time.process_time()
        step()
        pipe.send(time.process_time() - started)
    pipe.send(allocator and treering.report()["verdict"])


def step_seconds(steps: int, leaks: bool, directory: str) -> dict[str, list[float]]:
    pipes, children = {}, []
    for name, allocator in TOOLS.items():
        pipes[name], theirs = FORK.Pipe()
        children.append(
            FORK.Process(target=serve_steps, args=(theirs, allocator, leaks, directory))
        )
        children[-1].start()
        theirs.close()
    seconds: dict[str, list[float]] = {name: [] for name in TOOLS}
    names = list(TOOLS)
    for step in range(steps):
        first = step % len(names)
        for name in names[first:] + names[:first]:
            pipes[name].send(True)
            seconds[name].append(pipes[name].recv())
    for name, pipe in pipes.items():
        pipe.send(False)
        if (verdict := pipe.recv()) not in (None, "leak" if leaks else "clean"):
            raise SystemExit(f"{name} gave the verdict {verdict}, so its time means nothing")
    for child in children:
        child.join()
    return seconds


def ratios(rounds: int, steps: int, leaks: bool, directory: str) -> dict[str, Any]:
    """A healthy job is compared after its warm-up, and a leaking one from its first step."""
    skipped = 0 if leaks else WARM_UP_STEPS
    totals = [
        {name: sum(each[skipped:]) for name, each in step_seconds(steps, leaks, directory).items()}
        for _ in range(rounds)
    ]
    result: dict[str, Any] = {
        "steps": steps,
        "baseline_ms_per_step": statistics.median(t[BASELINE] for t in totals)
        * 1e3
        / (steps - skipped),
    }
    for name in TOOLS.keys() - {BASELINE}:
        each = sorted(total[name] / total[BASELINE] for total in totals)
        result[name] = {"ratio": statistics.median(each), "least": each[0], "most": each[-1]}
    return result


class Record:
    def __init__(self, index: int) -> None:
        self.tokens = [index]


def search_among_a_million(pipe: Connection, directory: str) -> None:
    """The holder is behind the last of the objects. A search shows as a long step."""
    import torch

    install("treering", directory)
    records = [Record(index) for index in range(500_000)]  # each with a list
    model = torch.nn.Linear(64, 64).to("cuda")
    seconds = []
    for _ in range(300):
        started = time.process_time()
        records[-1].tokens.append(model(torch.empty(64, 64, device="cuda")).detach())
        seconds.append(time.process_time() - started)
    (finding,) = treering.report()["findings"]
    pipe.send(
        {
            "longest_step_seconds": max(seconds[1:]),
            "all_300_steps_seconds": sum(seconds),
            "holder": finding["holder"],
        }
    )


def steps_among(count: int, leaks: bool, steps: int, pipe: Connection, directory: str) -> None:
    """A small model's step, in ms. The tensors are from set-up, or have leaked in 200 steps."""
    import torch

    install("treering", directory)
    model, x = torch.nn.Linear(64, 64).to("cuda"), torch.empty(1, 64, device="cuda")
    kept = [] if leaks else [x.clone() for _ in range(count)]
    seconds = []
    for step in range(200 + steps):
        started = time.process_time()
        model(x).sum().backward()
        if leaks:
            kept += [x.clone() for _ in range(1 + count // 200 * (step < 200))]
        seconds.append(time.process_time() - started)
    pipe.send(statistics.mean(seconds[201:]) * 1e3)


def among_many_tensors(steps: int, directory: str) -> dict[str, list[float]]:
    """For each kind of job, the step among none and among many."""
    return {
        name: [
            in_a_fork(functools.partial(steps_among, count, leaks, steps), directory)
            for count in (0, MANY_TENSORS)
        ]
        for name, leaks in (("healthy", False), ("leaking", True))
    }


def in_a_fork(job: Callable[[Connection, str], None], directory: str) -> Any:
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=job, args=(theirs, directory))
    child.start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round, to see that it runs")
    quick = parser.parse_args().quick
    if not simulation.active():
        variables = {**os.environ, **simulation.environment(), "OMP_NUM_THREADS": "1"}
        variables["_TREERING_SIM_VALUES"] = "0"  # A job on a GPU does not pay for them.
        os.execve(sys.executable, [sys.executable, *sys.argv], variables)

    import transformers

    transformers.logging.set_verbosity(logging.ERROR)
    importlib.import_module("transformers.models.gpt2.modeling_gpt2")  # once, for all the children
    gc.collect()  # The imports leave a full collection nearly due, for any job to set off.
    rounds, steps = (1, 20) if quick else (3, 100)
    with tempfile.TemporaryDirectory() as directory:
        result = {
            "healthy": ratios(rounds, steps, False, directory),
            "leaking": ratios(rounds, steps, True, directory),
            "holder_search": in_a_fork(search_among_a_million, directory),
            "among_many_tensors": among_many_tensors(100 * steps, directory),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
