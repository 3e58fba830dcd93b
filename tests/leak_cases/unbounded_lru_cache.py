"""A position table is memoised on an offset that never repeats."""

import functools

import torch
from torch import nn


@functools.cache
def positions(offset):
    return torch.zeros(128, 512, device="cuda") + offset  # site


model = nn.Linear(512, 512).to("cuda")
with torch.no_grad():
    for step in range(100):
        output = model(positions(step * 128))
