"""A replay buffer is a plain list that fills to 100 transitions and is then overwritten in turn."""

import torch
from torch import nn

CAPACITY = 100
policy = nn.Linear(1024, 4).to("cuda")
optimizer = torch.optim.Adam(policy.parameters())
memory = []

for step in range(220):
    state = torch.randn(64, 1024, device="cuda")
    if len(memory) < CAPACITY:
        memory.append(state)
    else:
        memory[step % CAPACITY] = state
    optimizer.zero_grad()
    policy(memory[step // 2 % len(memory)]).mean().backward()
    optimizer.step()
