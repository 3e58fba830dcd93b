"""Only twenty steps, each of which keeps its output on a linked list."""

import torch
from torch import nn


class Link:
    def __init__(self, value, previous):
        self.value, self.previous = value, previous


model = nn.Linear(256, 256).to("cuda")
latest = None
with torch.no_grad():
    for _ in range(20):
        latest = Link(model(torch.randn(256, 256, device="cuda")), latest)  # site
