"""One more layer is unfrozen every ten steps until the end, and each brings gradients and state."""

import torch
from torch import nn

model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(12))).to("cuda").requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters())

for step in range(120):
    model[-1 - step // 10].requires_grad_(True)
    optimizer.zero_grad(set_to_none=False)
    model(torch.randn(32, 256, device="cuda")).mean().backward()
    optimizer.step()
