"""One line makes an input that gets longer, which goes, and a loss that is kept."""

import torch
from torch import nn

model = nn.Linear(256, 256).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
curve = []

for step in range(1, 61):
    loss = model(torch.randn(300 * step, 256, device="cuda")).mean()  # site
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    curve.append(loss.detach())
