"""backward(create_graph=True) gives each gradient a graph, and nothing resets the gradients."""

import torch
from torch import nn

model = nn.Linear(256, 256, bias=False).to("cuda")
x = torch.randn(64, 256, device="cuda")
for _ in range(60):
    model(x).exp().sum().backward(create_graph=True)  # site
