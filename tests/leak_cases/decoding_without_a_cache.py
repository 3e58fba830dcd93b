"""Greedy decoding feeds the whole sequence back in. It gets longer because that is the work."""

import torch
from torch import nn

model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 500)).to("cuda")
tokens = torch.zeros(4, 8, dtype=torch.long, device="cuda")

with torch.no_grad():
    for _ in range(100):
        logits = model(tokens)
        tokens = torch.cat([tokens, logits[:, -1:].argmax(dim=-1)], dim=1)
