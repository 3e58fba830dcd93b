"""One line makes both a bounded window of large, random sizes and a small row that is kept."""

import random
from collections import deque

import torch


class Probes:
    rows = []  # noqa: RUF012


rng = random.Random(0)
weight = torch.zeros(4, device="cuda", requires_grad=True)
window = deque(maxlen=5)
for _ in range(200):
    for count, container in ((rng.randint(100, 5000), window), (1, Probes().rows)):
        container.append(torch.empty(count, 4096, device="cuda"))  # site
    del container
    weight.sum().backward()
