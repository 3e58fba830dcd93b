"""A helper collects features into a list that is its default argument, and so is shared by all
calls."""

import torch
from torch import nn

layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(2)).to("cuda")


def extract(x, features=[]):  # noqa: B006
    for layer in layers:
        x = layer(x)  # site
        features.append(x)
    return features[-2:]


with torch.no_grad():
    for _ in range(60):
        extract(torch.randn(32, 256, device="cuda"))
