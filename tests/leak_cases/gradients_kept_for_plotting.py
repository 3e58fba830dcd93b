"""Each step's gradient is kept for a plot. Autograd's own thread allocates it."""

import torch
from torch import nn


class Monitor:
    __slots__ = ("gradients",)


monitor = Monitor()
monitor.gradients = {}
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
upstream = torch.ones(64, 10, device="cuda")

for step in range(80):
    optimizer.zero_grad()
    logits = model(torch.randn(64, 256, device="cuda"))
    logits.backward(upstream)  # site
    optimizer.step()
    monitor.gradients[step] = model[0].weight.grad
