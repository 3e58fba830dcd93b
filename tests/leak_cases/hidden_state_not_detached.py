"""A recurrent state is carried across batches, and retain_graph=True silences the error that
followed. The graph now reaches back to the first batch."""

import torch
from torch import nn


def train(steps):
    encoder, head = nn.Linear(256, 512).to("cuda"), nn.Linear(512, 8).to("cuda")
    hidden = torch.zeros(64, 512, device="cuda")
    for _ in range(steps):
        features = encoder(torch.randn(64, 256, device="cuda"))  # site
        hidden = torch.tanh(features + hidden)  # site
        loss = head(hidden).square().mean()
        loss.backward(retain_graph=True, inputs=list(head.parameters()))


train(steps=80)
