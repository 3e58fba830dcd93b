"""A layer keeps 1 KiB of statistics a step, from the same line of the script that makes tens of MiB
of activations of random length."""

import random

import torch
from torch import nn


class Statistics(nn.Module):
    def __init__(self):
        super().__init__()
        self.means = []

    def forward(self, x):
        mean, scaled = x.detach().mean(dim=0), x * 2  # site
        self.means.append(mean)
        self.last = scaled
        return scaled


rng = random.Random(0)
model = nn.Sequential(nn.Linear(256, 256), Statistics(), nn.Linear(256, 256)).to("cuda")
optimizer = torch.optim.Adam(model.parameters())
for _ in range(150):
    output = model(torch.empty(rng.randint(100, 60_000), 256, device="cuda"))
    optimizer.zero_grad()
    output.mean().backward()
    optimizer.step()
