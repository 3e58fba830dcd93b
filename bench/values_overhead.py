"""What computing small tensors costs a simulated job, as a ratio to the same job without it.

Two forks of one parent take turns, so that they share the machine's noise. Each figure is the
median ratio of their CPU times. The last line printed is JSON.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import treering
from treering import simulation

TURNS = 15
FORK = multiprocessing.get_context("fork")


def jobs() -> dict[str, Callable[[], object]]:
    import torch
    from torch import nn

    def training(model: nn.Module, *shape: int, steps: int) -> Callable[[], None]:
        optimizer = torch.optim.AdamW(model.cuda().parameters())

        def train() -> None:
            for _ in range(steps):
                loss = model(torch.randn(shape).cuda()).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                loss.item()

        return train

    def perceptron(width: int) -> nn.Module:
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
    counts = torch.arange(64).cuda()
    return {
        "transformer": training(nn.TransformerEncoder(layer, 4), 2, 16, 512, steps=3),
        "perceptron of 256": training(perceptron(256), 64, 256, steps=20),
        "perceptron of 32, all computed": training(perceptron(32), 8, 32, steps=20),
        "sums of 64 integers": lambda: sum(counts for _ in range(2000)),
    }


def serve(is_on: bool, parent: Connection) -> None:
    os.environ["_TREERING_SIM_VALUES"] = str(int(is_on))
    treering.install()
    by_name = jobs()
    parent.send(list(by_name))
    while name := parent.recv():
        began = time.process_time()
        by_name[name]()
        parent.send(time.process_time() - began)


def main() -> None:
    if not simulation.active():
        variables = {**os.environ, **simulation.environment(), "OMP_NUM_THREADS": "1"}
        os.execve(sys.executable, [sys.executable, *sys.argv], variables)
    import torch._dynamo  # noqa: F401  Once, for both forks' optimizers.

    forks = []
    for is_on in (True, False):
        ours, theirs = FORK.Pipe()
        FORK.Process(target=serve, args=(is_on, theirs)).start()
        names = ours.recv()
        forks.append(ours)

    def seconds(fork: Connection, name: str) -> float:
        fork.send(name)
        return float(fork.recv())

    ratios = {
        name: statistics.median(
            seconds(forks[0], name) / seconds(forks[1], name) for _ in range(TURNS)
        )
        for name in names
    }
    for fork in forks:
        fork.send(None)
    print(json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
