"""A causal mask is cached for each of 64 lengths, so the cache grows ever more slowly."""

import random

import torch
from torch import nn

rng = random.Random(0)
masks = {}
model = nn.Linear(64, 64).to("cuda")

with torch.no_grad():
    for _ in range(200):
        length = rng.randrange(64, 128)
        if length not in masks:
            masks[length] = torch.ones(length, length, device="cuda").tril()
        output = model(masks[length] @ torch.randn(length, 64, device="cuda"))
