"""Each function is a job that PyTorch's signals do not divide into steps, or not all of it."""

import asyncio
import copy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from treering.diagnosis import current

kept = []


def request():
    """Its reply takes 1 MiB."""
    return torch.randn(512, 512, device="cuda") + 1


def serve(count=60):
    for _ in range(count):
        kept.append(request())


def train():
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(30))).to("cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(25):
        optimizer.zero_grad()
        model(torch.randn(8, 64, device="cuda")).sum().backward()
        optimizer.step()
    return model


def tokens_within_requests():
    for _ in range(60):
        reply = request()
        for _ in range(40):
            reply[0].sort()
        kept.append(reply)


def batches_within_epochs():
    for _ in range(3):
        torch.randperm(20, device="cuda")
        serve(20)


def after_making_weights():
    weights = [torch.randn(8, 8, device="cuda") / 3 for _ in range(24)]
    serve()
    return weights


def in_a_thread():
    worker = threading.Thread(target=serve)
    worker.start()
    worker.join()


def in_a_pool(compute=lambda x: x):
    def handle(_):
        kept.append(reply := compute(request()))
        return reply.sum().item()  # This allocates three times.

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(handle, range(60)))


def in_a_pool_with_a_module():
    in_a_pool(nn.Linear(512, 512, bias=False).to("cuda").requires_grad_(False))


def in_an_event_loop():
    async def handle():
        kept.append(request())

    async def clients():
        await asyncio.gather(*(handle() for _ in range(60)))

    asyncio.run(clients())


def with_rare_module_calls():
    model = nn.Linear(512, 4).to("cuda")
    for step in range(60):
        kept.append(request())
        if step % 25 == 24:
            model(kept[-1])


def new_modules_that_die():
    for _ in range(60):
        model = nn.Linear(512, 512, device="cuda")
        with torch.no_grad():
            kept.append(model(request()))


def in_a_new_stretch():
    for count in (5000, 60):
        current.reset()
        kept.clear()
        for _ in range(count):
            reply = request()
            if count == 60:
                kept.append(reply)


def late_in_a_fast_loop():
    for step in range(20_000):
        block = torch.empty(512, 512, device="cuda")
        if step >= 19_940:
            kept.append(block)


def loading_then_one_call():
    model = nn.Linear(512, 4).to("cuda")
    kept.extend(torch.zeros(512, 512).to("cuda") for _ in range(200))
    model(kept[0])


def only_building():
    kept.append(nn.Sequential(*[nn.Linear(64, 64, device="cuda") for _ in range(60)]))
    kept.append(copy.deepcopy(kept[0]))


def one_pass_over_layers():
    x = torch.randn(512, 512, device="cuda", requires_grad=True)
    for layer in [nn.Tanh() for _ in range(60)]:
        x = layer(x)
    kept.append(x)


def copy_after_training():
    kept.append({name: (value * 2).half() for name, value in train().state_dict().items()})


def serving_after_training():
    model = train()
    serve()
    return model


def by_recursion(depth=60):
    kept.append(request())
    if depth:
        by_recursion(depth - 1)


def in_the_background():
    """It keeps less than the model takes, but it goes on."""

    def sample():
        for _ in range(60):
            kept.append(torch.empty(256, device="cuda"))
            time.sleep(0.02)

    model = train()
    worker = threading.Thread(target=sample)
    worker.start()
    worker.join()
    return model


globals()[sys.argv[1]]()
