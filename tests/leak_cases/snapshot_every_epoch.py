"""The weights are copied on the device after every epoch, to average them at the end."""

import copy

import torch
from torch import nn

model = nn.Linear(500, 1000, bias=False).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
snapshots = []

for _epoch in range(8):
    for _ in range(25):
        optimizer.zero_grad()
        model(torch.randn(16, 500, device="cuda")).mean().backward()
        optimizer.step()
    snapshots.append(copy.deepcopy(model.state_dict()))  # site
