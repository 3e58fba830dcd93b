"""Compiles in several ways, and prints all that the compiler saw and did."""

import json
import warnings

import torch
from torch import nn
from torch._dynamo.utils import counters

import treering

graphs = []


def record(graph, example_inputs):
    graphs.append(graph.code)
    return graph.forward


class Block(nn.Linear):
    def __call__(self, x):
        return super().__call__(x).relu()


def generations_of(function, steps=12):
    before = treering.metrics()["treering/generation"]
    for batch in torch.empty(steps, 8, 16, device="cuda").unbind():  # No two share an id.
        function(batch)
    return treering.metrics()["treering/generation"] - before


model = nn.Sequential(Block(16, 16), nn.Linear(16, 16)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def whole_step(x):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()


def in_an_uncompiled_frame(x):
    for _ in range(1):
        torch._dynamo.graph_break()
        model(x)
        treering.step()


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    generations = [
        generations_of(torch.compile(model, backend=record, fullgraph=True)),
        generations_of(torch.compile(lambda x: model(x).sin(), backend=record, fullgraph=True)),
        generations_of(torch.compile(whole_step, backend=record)),
    ]
    seen = {
        "graphs": list(graphs),
        "counters": {group: dict(counters[group]) for group in ("frames", "stats", "graph_break")},
    }
    with_tick = torch.compile(lambda x: (x.cos(), treering.step()), backend=record, fullgraph=True)
    with_tick(torch.empty(8, device="cuda"))
    torch.compile(in_an_uncompiled_frame, backend=record)(torch.empty(8, 16, device="cuda"))
seen["warnings"] = [str(warning.message) for warning in caught]
ticks = treering.report()["ticks"]
print(json.dumps({"seen": seen, "generations": generations, "ticks": ticks}))
