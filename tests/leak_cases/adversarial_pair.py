"""A critic trains three times for each step of its generator. A turn has many module calls and four
optimizer steps, and its losses are flushed to the host every 20 turns."""

import torch
from torch import nn

generator, critic = nn.Linear(32, 256).to("cuda"), nn.Linear(256, 1).to("cuda")
generator_optimizer = torch.optim.Adam(generator.parameters())
critic_optimizer = torch.optim.Adam(critic.parameters())
recent_losses = []

for step in range(1, 71):
    for _ in range(3):
        fake = generator(torch.randn(64, 32, device="cuda")).detach()
        critic_optimizer.zero_grad()
        (critic(fake).mean() - critic(torch.randn_like(fake)).mean()).backward()
        critic_optimizer.step()
    loss = -critic(generator(torch.randn(64, 32, device="cuda"))).mean()
    generator_optimizer.zero_grad()
    loss.backward()
    generator_optimizer.step()
    recent_losses.append(loss.detach())
    if step % 20 == 0:
        torch.stack(recent_losses).cpu()
        recent_losses.clear()
