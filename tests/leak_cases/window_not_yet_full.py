"""A smoothing window of 500 losses never fills in this run, but its maxlen bounds it."""

from collections import deque

import torch
from torch import nn

model = nn.Linear(128, 128).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
window = deque(maxlen=500)

for _ in range(30):
    optimizer.zero_grad()
    for _ in range(4):
        loss = model(torch.randn(32, 128, device="cuda")).mean()
        loss.backward()
    optimizer.step()
    window.append(loss.detach())
