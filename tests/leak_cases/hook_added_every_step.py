"""A hook is registered in every step and never removed. Each closes over that step's mask."""

import torch
from torch import nn


def mask_output(layer, mask):
    layer.register_forward_hook(lambda module, inputs, output: output.mul_(mask))


model = nn.Sequential(nn.Linear(256, 256)).to("cuda")
with torch.no_grad():
    for _ in range(40):
        mask_output(model[0], torch.ones(64, 256, device="cuda"))  # site
        model(torch.randn(64, 256, device="cuda"))
