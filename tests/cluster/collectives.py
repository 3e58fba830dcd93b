"""Every collective against the same arithmetic on the host. Prints each check's name or error.

It runs under torchrun, and under --sim-ranks, where every rank's data are rank 0's.
"""

import json
import os
import traceback

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh

from treering.simulation import ranks

ALONE = "TREERING_SIM_RANKS" in os.environ
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LAST = SIZE - 1
MIB = 1 << 20
Op = dist.ReduceOp


def who(rank):
    return 0 if ALONE else rank


def data(rank, count=5, dtype=torch.float32):
    generator = torch.Generator().manual_seed(who(rank))
    return torch.randint(-3, 9, (count,), generator=generator).to(dtype)


def everyone(**keywords):
    return torch.stack([data(rank, **keywords) for rank in range(SIZE)])


def same(got, expected):
    assert torch.equal(got.cpu().double(), expected.double()), (got.cpu(), expected)


def on_each_backend(check):
    def run():
        for group, device in ((None, "cuda"), (GLOO, "cpu")):
            check(group, device)

    return run


@on_each_backend
def check_reductions(group, device):
    for dtype in (torch.int32, torch.int64, torch.float32, torch.float64):
        pieces = everyone(dtype=dtype)
        answers = {Op.SUM: pieces.sum(0), Op.MAX: pieces.amax(0), Op.MIN: pieces.amin(0)}
        for op, expected in answers.items():
            own = data(RANK, dtype=dtype).to(device)
            dist.all_reduce(own, op, group)
            same(own, expected)
    signs = data(RANK).sign().to(device)
    dist.all_reduce(signs, Op.PRODUCT, group)
    same(signs, everyone().sign().prod(0))
    own = data(RANK).to(device)
    dist.reduce(own, 0, group=group)
    if RANK == 0:
        same(own, everyone().sum(0))


def check_small_floats_round_as_pytorch_does():
    for dtype in (torch.float16, torch.bfloat16):
        every_value = torch.arange(-(1 << 15), 1 << 15).to(torch.int16).view(dtype)
        values = every_value[every_value.isfinite()]
        for op, factor in ((Op.SUM, SIZE), (dist._make_nccl_premul_sum(0.375), SIZE * 0.375)):
            if op != Op.SUM and dtype == torch.bfloat16:
                continue  # PyTorch's versions disagree about the scalar's type
            own = values.cuda()
            dist.all_reduce(own, op)
            same(own, (values.double() * factor).to(dtype))
    own = data(RANK).cuda()
    dist.all_reduce(own, Op.AVG)
    same(own, everyone().double().mean(0).float())


@on_each_backend
def check_gathers(group, device):
    own = data(RANK).to(device)
    flat = torch.empty(SIZE * 5, device=device)
    dist.all_gather_into_tensor(flat, own, group)
    same(flat, everyone().flatten())
    pieces = [torch.empty_like(own) for _ in range(SIZE)]
    dist.all_gather(pieces, own, group)
    same(torch.stack([piece.cpu() for piece in pieces]), everyone())
    pieces = [torch.empty_like(own) for _ in range(SIZE)] if RANK == 0 else None
    dist.gather(own, pieces, 0, group)
    if RANK == 0:
        same(torch.stack([piece.cpu() for piece in pieces]), everyone())
    same(functional.all_gather_tensor(own, 0, group or dist.group.WORLD), everyone().flatten())


@on_each_backend
def check_scatters(group, device):
    whole = data(RANK, 2 * SIZE).to(device)
    to_this_rank = everyone(count=2 * SIZE).view(SIZE, SIZE, 2)[:, RANK]
    piece = torch.empty(2, device=device)
    dist.reduce_scatter_tensor(piece, whole, group=group)
    same(piece, to_this_rank.sum(0))
    dist.scatter(piece, list(whole.chunk(SIZE)) if RANK == 0 else None, 0, group)
    same(piece, to_this_rank[0])
    swapped = torch.empty_like(whole)
    dist.all_to_all_single(swapped, whole, group=group)
    same(swapped, to_this_rank.flatten())
    dist.all_to_all_single(swapped.zero_(), whole, [2] * SIZE, [2] * SIZE, group)
    same(swapped, to_this_rank.flatten())


@on_each_backend
def check_broadcasts_and_objects(group, device):
    own = data(RANK, MIB).to(device)
    dist.broadcast(own, LAST, group)
    same(own, data(LAST, MIB))
    objects = [{"from": RANK}]
    dist.broadcast_object_list(objects, LAST, group)
    assert objects == [{"from": who(LAST)}]
    objects = [None] * SIZE
    dist.all_gather_object(objects, {"from": RANK}, group)
    assert objects == [{"from": who(rank)} for rank in range(SIZE)]
    objects = [None] * SIZE if RANK == 0 else None
    dist.gather_object(RANK, objects, 0, group)
    assert RANK != 0 or objects == [who(rank) for rank in range(SIZE)]
    dist.barrier(group)


def check_a_ring_of_sends():
    received = torch.empty(5, device="cuda")
    receive = dist.P2POp(dist.irecv, received, (RANK - 1) % SIZE)
    send = dist.P2POp(dist.isend, data(RANK).cuda(), (RANK + 1) % SIZE)
    for work in dist.batch_isend_irecv([receive, send]):
        work.wait()
    same(received, data((RANK - 1) % SIZE))


def check_a_rank_that_waits_elsewhere_still_delivers():
    own = data(RANK).cuda()
    dist.all_reduce(own)
    dist.all_reduce(own, Op.MAX)
    if RANK == 0:
        own = own.cpu()
    dist.monitored_barrier(GLOO)
    same(own, everyone().sum(0))


def check_groups_and_meshes():
    for members in ([0, LAST], [1]):
        group = dist.new_group(members)
        if RANK in members:
            count = torch.ones(1).cuda()
            dist.all_reduce(count, group=group)
            assert count.item() == len(members)
    mesh = init_device_mesh("cuda", (1, SIZE))
    count = torch.ones(1).cuda()
    dist.all_reduce(count, group=mesh.get_group(1))
    assert count.item() == SIZE
    mixed = dist.new_group(backend="cpu:gloo,cuda:nccl")
    for device in ("cpu", "cuda"):
        count = torch.ones(1).to(device)
        dist.all_reduce(count, group=mixed)
        assert count.item() == SIZE


def check_an_asynchronous_input_lives_until_the_wait():
    before = torch.cuda.memory_allocated()
    piece = torch.empty(2 * MIB, dtype=torch.uint8, device="cuda")
    whole = torch.empty(SIZE * 2 * MIB, dtype=torch.uint8, device="cuda")
    work = dist.reduce_scatter_tensor(piece, whole, async_op=True)
    del whole, piece
    assert torch.cuda.memory_allocated() >= before + SIZE * 2 * MIB
    work.wait()
    assert torch.cuda.memory_allocated() < before + SIZE * 2 * MIB


def check_buffers_come_out_of_the_device_and_go_back():
    dist.barrier()
    own = torch.empty(1, device="cuda")
    free_bytes, reserved_bytes = torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved()
    group = dist.new_group()
    dist.all_reduce(own, group=group)
    taken_bytes = free_bytes - torch.cuda.mem_get_info()[0]
    assert 500 * MIB < taken_bytes < min(900 * MIB, ranks.nccl_peak_bytes()), taken_bytes
    assert torch.cuda.memory_reserved() == reserved_bytes
    dist.destroy_process_group(group)
    left_bytes = free_bytes - torch.cuda.mem_get_info()[0]
    dist.barrier()  # In the next check, rank 0 takes memory on the others' devices.
    assert left_bytes == 0


def check_data_parallel_in_one_process():
    if RANK == 0:
        copies = torch.nn.parallel.comm.broadcast(data(0).cuda(), [0, 1, 2])
        same(torch.nn.parallel.comm.reduce_add(copies, 0), 3 * data(0))
        model = torch.nn.DataParallel(torch.nn.Linear(4, 4).cuda(), [0, 1, 2])
        model(torch.ones(6, 4).cuda()).sum().backward()
        assert model.module.weight.grad.device.index == 0


def check_a_collective_is_captured():
    own = torch.zeros(5, device="cuda")
    whole = torch.zeros(5 * SIZE, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_gather_into_tensor(whole, own)
    own.copy_(data(RANK))
    graph.replay()
    same(whole[5 * RANK :][:5], data(RANK))


device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
GLOO = dist.new_group(backend="gloo")
results = {}
for name, check in list(globals().items()):
    if name.startswith("check_"):
        try:
            results[name] = check() or "passed"
        except Exception:
            results[name] = traceback.format_exc()
            traceback.print_exc()  # The ranks may now be out of step, and never get to the end.
print(json.dumps(results) + "\n", end="", flush=True)  # One write, since the ranks share a pipe.
dist.destroy_process_group()
