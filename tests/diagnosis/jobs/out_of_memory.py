"""Each function runs a 1 GiB device out of memory in its own way."""

import ctypes
import sys

import torch
from torch import nn

from treering import simulation

MIB = 1 << 20


def tensor(mib):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device="cuda")


def leak(rows=4096):
    model = nn.Linear(64, 1024).to("cuda")
    outputs = []
    for _ in range(1000):
        outputs.append(model(torch.empty(rows, 64, device="cuda")).detach())


def fast_leak():
    leak(rows=64 * 1024)


def too_large():
    """After a small leak, which is not to blame."""
    model = nn.Linear(64, 1024).to("cuda")
    means = [model(torch.empty(8, 64, device="cuda")).detach().mean() for _ in range(30)]
    activations = model(torch.empty(150_000, 64, device="cuda"))
    return means, activations.exp()


def recovers():
    model = nn.Linear(64, 1024).to("cuda")
    for step in range(30):
        try:
            model(torch.empty(400_000 if step == 3 else 8, 64, device="cuda"))
        except torch.OutOfMemoryError as error:
            print(error)


def recovers_from_a_leak():
    model, outputs = nn.Linear(64, 1024).to("cuda"), []
    for _ in range(120):
        try:
            output = model(torch.empty(4096, 64, device="cuda")).detach()
        except torch.OutOfMemoryError:
            outputs = None
        if outputs is not None:
            outputs.append(output)


def leak_of_plain_tensors():
    outputs = []
    while True:
        outputs.append(tensor(16) + 1)


def too_large_after_loading():
    data = [tensor(8) for _ in range(100)]
    return data, tensor(300)


def in_backward():
    weights = torch.empty(150 * MIB, device="cuda", requires_grad=True)
    weights[:8].sum().backward()


def stranded():
    blocks = [tensor(0.25) for _ in range(3600)]
    del blocks[::2]
    tensor(300)


def stranded_in_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor(699)
    tensor(500)


def outside():
    kept = tensor(100)
    simulation.library().treering_sim_set_foreign_bytes(0, ctypes.c_uint64(800 * MIB))
    return kept, tensor(300)


def limited():
    torch.cuda.set_per_process_memory_fraction(0.25)
    return tensor(200), tensor(100)


def library_request():
    kept = tensor(10)
    simulation.library().treering_sim_set_foreign_bytes(0, ctypes.c_uint64(1024 * MIB))
    torch.cuda.check_error(0)
    simulation.library().treering_sim_fail_call(None, ctypes.c_uint64(1), ctypes.c_uint64(1), 2)
    torch.cuda.synchronize()
    return kept


globals()[sys.argv[1]]()
