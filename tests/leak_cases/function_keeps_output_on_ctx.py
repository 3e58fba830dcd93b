"""A custom autograd function keeps its output as an attribute of ctx instead of saving it for
backward. Output and node then keep each other alive."""

import gc

import torch
from torch import nn


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = x.exp()  # site
        return ctx.result

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.result


gc.disable()
model = nn.Linear(256, 256).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(60):
    optimizer.zero_grad()
    Exponential.apply(model(torch.randn(128, 256, device="cuda"))).mean().backward()
    optimizer.step()
