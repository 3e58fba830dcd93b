"""A cell is unrolled for 48 time steps, so its graph grows call after call until each backward."""

import torch
from torch import nn

cell = nn.RNNCell(256, 256).to("cuda")
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(256, 256, device="cuda")

for _ in range(20):
    hidden = hidden.detach()
    for frame in torch.empty(48, 256, 256, device="cuda"):
        hidden = cell(frame, hidden)
    optimizer.zero_grad()
    hidden.mean().backward()
    optimizer.step()
