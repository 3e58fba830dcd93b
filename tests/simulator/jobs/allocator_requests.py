"""Jobs that never ask for a value. Prints all that PyTorch's allocator did for each, as JSON."""

import itertools
import json
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(50, width), nn.LayerNorm(width)
        self.qkv, self.head = nn.Linear(width, 3 * width), nn.Linear(width, 50)

    def forward(self, ids):
        heads = self.qkv(self.norm(self.embedding(ids))).unflatten(-1, (3, 2, -1))
        mixed = functional.scaled_dot_product_attention(
            *heads.permute(2, 0, 3, 1, 4), dropout_p=0.1, is_causal=True
        )
        logits = self.head(functional.dropout(mixed.transpose(1, 2).flatten(2)))
        return functional.cross_entropy(logits.flatten(0, 1), ids.roll(1, 1).flatten())


def batch():
    return torch.randint(50, (2, 16)).pin_memory().cuda(non_blocking=True)


def train(width, wrap=lambda model: model, **options):
    model = Block(width).cuda()
    optimizer, run = torch.optim.AdamW(model.parameters(), **options), wrap(model)
    for _ in range(3):
        with torch.autocast("cuda", torch.bfloat16):
            loss = run(batch())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def checkpointed(model):
    return lambda ids: checkpoint(model, ids, use_reentrant=False)


def in_a_graph():
    model, ids, graph = Block(16).cuda(), batch(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(ids).backward()
    for _ in range(3):
        ids.copy_(batch())
        graph.replay()


def across_streams():
    """Blocks come back as events complete, so this also shows that work finishes when it did."""
    side = torch.cuda.Stream()
    for turn in range(1500):
        counts = torch.arange(1 + turn % 300, device="cuda").cumsum(0)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            counts.record_stream(side)
            counts.flip(0).sum()


JOBS = {
    "tiny": lambda: train(16),
    "wide": lambda: train(256, fused=True),
    "checkpointed": lambda: train(16, checkpointed),
    "compiled": lambda: train(16, lambda model: torch.compile(model, backend=sys.argv[1])),
    "graph": in_a_graph,
    "streams": across_streams,
}
traces = {}
for name, job in JOBS.items():
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    job()
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    facts = [(event["action"], event["addr"], event["size"]) for event in events]
    # Autocast frees its copies of weights in an order that varies from run to run.
    runs = itertools.groupby(facts, key=lambda fact: fact[0].startswith("free"))
    traces[name] = [fact for frees, run in runs for fact in (sorted(run) if frees else run)]
print(json.dumps({"traces": traces, "sum": torch.arange(5, device="cuda").sum().item()}))
