"""Batches are sorted by length, so memory rises at every step until the last. Nothing is kept."""

import torch
from torch import nn

model = nn.Sequential(nn.Embedding(1000, 128), nn.Linear(128, 1000)).to("cuda")
optimizer = torch.optim.AdamW(model.parameters())
start = torch.zeros(8, 1, dtype=torch.long, device="cuda")

for length in range(16, 136):
    tokens = torch.zeros(8, length, dtype=torch.long)
    tokens = tokens.to("cuda")
    tokens = torch.cat([start, tokens], dim=1)
    logits = model(tokens)
    optimizer.zero_grad()
    nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
