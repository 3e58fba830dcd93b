"""Streaming inference passes a recurrent state on with autograd still on. The output reaches the
same graph, but it is the state that carries it."""

import torch
from torch import nn

cell, head = nn.Linear(128, 128).to("cuda"), nn.Linear(128, 4).to("cuda")


def predict(state):
    features = cell(state).tanh()  # site
    return head(features), features.clone().clone()  # site


state = torch.zeros(64, 128, device="cuda")
for _ in range(60):
    output, state = predict(state)
