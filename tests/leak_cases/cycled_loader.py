"""itertools.cycle keeps every batch of its first pass, and these batches are on the device."""

import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader


def collate(indices):
    return torch.zeros(len(indices), 1024, device="cuda")  # site


model = nn.Linear(1024, 4).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = itertools.cycle(DataLoader(range(100_000), batch_size=32, collate_fn=collate))

for _ in range(90):
    optimizer.zero_grad()
    model(next(batches)).mean().backward()
    optimizer.step()
