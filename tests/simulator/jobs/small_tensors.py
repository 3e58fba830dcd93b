"""Computes the same things on the host and on the device. Prints those that differ, as JSON."""

import json
import threading

import torch
from torch import nn
from torch.nn import functional

import treering
from treering import simulation

CASES = []
case = CASES.append


def numbers(device, *shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(device)


def tokens(device, *shape, below=7):
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(1)).to(device)


@case
def lengths_and_positions(device):
    lengths = torch.tensor([3, 700, 0, 512], device=device)
    mask = torch.arange(1024, device=device) < lengths[:, None]
    positions = (mask.long().cumsum(-1) - 1).masked_fill(~mask, 1)
    return mask.sum(1), positions[:, : lengths.max()], functional.pad(lengths.cumsum(0), (1, 0))


@case
def results_sized_by_values(device):
    ids = tokens(device, 50, 40)
    return (
        ids.nonzero(),
        ids[ids > 3],
        ids.masked_select(ids == 2),
        *torch.where(ids == 5),
        *ids.unique(return_inverse=True, return_counts=True),
        (ids > 3).unique(),
        ids[:, :2].unique(dim=0),
        ids[0].unique_consecutive(),
        ids.flatten().bincount(),
        ids[0].repeat_interleave(ids[1]),
        functional.one_hot(ids[0]),
    )


@case
def sorting_and_choosing(device):
    scores = numbers(device, 6, 90)
    return (
        *scores.topk(4),
        *scores.sort(0),
        scores.argmax(),
        torch.isin(tokens(device, 9), tokens(device, 2)),
    )


@case
def comparisons(device):
    ids, ones = tokens(device, 40), torch.ones(1 << 25, device=device, dtype=torch.uint8)
    pairs = (ids, ids + 0), (ids, ids.flip(0)), (ids, ids[1:]), (ones, ones * 1)
    return [torch.equal(*pair) for pair in pairs], torch.allclose(ids.float(), ids + 0.0), 3 in ids


@case
def writes_through_views(device):
    table = torch.zeros(300, 6, dtype=torch.long, device=device)
    table[:, 2] = torch.arange(300, device=device)
    table[5:9, ::2] += 3
    table.t()[4].sub_(1)
    table[table == 7] = -7
    table.index_put_((tokens(device, 20),), table[8].clone(), accumulate=True)
    table.scatter_reduce_(
        0, tokens(device, 4, 6), table[100:104].clone(), "amax", include_self=False
    )
    wide = torch.empty(3, 1 << 22, dtype=torch.int32, device=device)
    wide[:, 5:7] = tokens(device, 3, 2)
    return table, wide[:, 5:7] * 2, torch.add(table[0], 1, out=table.new_empty(0))


@case
def types_and_transfers(device):
    pinned = numbers("cpu", 33).pin_memory().to(device, non_blocking=True)
    return (
        pinned.half() * 2,
        pinned.bfloat16().int(),
        pinned[::3].to("cpu", torch.double),
        pinned.view(torch.uint8) > 9,
    )


@case
def a_download_that_does_not_block_is_right_after_a_wait(device):
    downloaded = (numbers(device, 5, 5) * 2).to("cpu", torch.double, non_blocking=True)
    torch.cuda.synchronize()
    return downloaded


@case
def results_that_overwrite_an_input(device):
    ids = tokens(device, 6, 6)
    factors, pivots = torch.linalg.lu_factor(numbers(device, 4, 4))
    unpacked = factors.new_empty(0), factors.new_empty(0), factors.view(4, 4)
    return (
        *torch.linalg.lu(numbers(device, 3, 5, 5)),
        *torch.lu_unpack(factors, pivots, out=unpacked),
        torch.cumsum(ids, 0, out=ids),
    )


@case
def results_given_to_a_kernel_for_all_devices(device):
    ids = tokens(device, 5, 9)
    modes, greatest = [(ids.new_zeros(5), ids.new_zeros(5)) for _ in range(2)]
    torch.mode(ids, out=modes)
    torch.cummax(ids[0, :5], 0, out=greatest)
    return *modes, *greatest


@case
def large_tensors_of_one_value(device):
    mask = torch.ones(64, 1 << 16, dtype=torch.long, device=device)
    return mask.bool().all(), (mask == 0).any(), mask.sum(1), (1 - mask).nonzero()


@case
def a_tiny_model_trains(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(4):
        optimizer.zero_grad()
        loss = functional.cross_entropy(
            model(numbers(device, 9, 5, seed=step)), tokens(device, 9, below=3)
        )
        loss.backward()
        optimizer.step()
    return loss, *model.state_dict().values()


@case
def another_thread_and_stream(device):
    ids, results = tokens(device, 30), []

    def work():
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.default_stream())
        with torch.cuda.stream(side):
            results.append(ids[ids > 2] + 1)
        side.synchronize()

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return results


@case
def a_graph_counts_its_replays(device):
    position = torch.zeros(2, dtype=torch.long, device=device)

    def step():
        return position.add_(1) * 2.5

    if device == "cpu":
        return [step() for _ in range(3)][-1], position
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    for _ in range(3):
        graph.replay()
    return result, position[position > 0]


@case
def draws_follow_the_seed_and_leave_the_hosts_alone(device):
    torch.manual_seed(3)
    state = torch.get_rng_state()
    first, other = torch.randperm(50, device="cuda"), torch.randperm(50, device="cuda")
    torch.cuda.manual_seed(3)
    again = torch.randperm(50, device="cuda")
    facts = (
        first.sort()[0].cpu() == torch.arange(50),
        first == again,
        (first != other).any(),
        state == torch.get_rng_state(),
    )
    return [
        fact.cpu() if device == "cuda" else torch.ones(fact.shape, dtype=torch.bool)
        for fact in facts
    ]


def difference(function):
    try:
        torch.testing.assert_close(function("cuda"), function("cpu"), check_device=False)
    except (AssertionError, RuntimeError) as error:
        return str(error)
    return None


def refusal_of_a_long_mode():
    try:
        tokens("cuda", 2, 3000).mode()
    except RuntimeError as error:
        return str(error)
    return None


differences = {function.__name__: difference(function) for function in CASES}
unknown = treering.report()["unknown_values"]
print(
    json.dumps(
        {
            "differences": differences,
            "unknown": unknown,
            "long mode": refusal_of_a_long_mode(),
            "violations": simulation.counters().violations,
        }
    )
)
