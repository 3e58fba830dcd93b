"""The collector is off to keep steps even, and each step's record refers to itself."""

import gc

import torch
from torch import nn


class Record:
    def __init__(self, logits):
        self.logits = logits
        self.summarise = lambda: self.logits.mean()


gc.disable()
model = nn.Linear(256, 512).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(80):
    logits = model(torch.randn(128, 256, device="cuda"))  # site
    optimizer.zero_grad()
    logits.mean().backward()
    optimizer.step()
    Record(logits.detach()).summarise()
