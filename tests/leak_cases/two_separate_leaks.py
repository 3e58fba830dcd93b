"""Predictions and inputs are kept in two lists of one dictionary. The second starts half way."""

import torch
from torch import nn

model = nn.Linear(256, 1024).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
history = {"predictions": [], "hard_examples": []}

for step in range(120):
    x = torch.randn(128, 256, device="cuda")
    prediction = model(x)  # site
    optimizer.zero_grad()
    prediction.mean().backward()
    optimizer.step()
    history["predictions"].append(prediction.detach())
    if step >= 60:
        history["hard_examples"].append(x)
