"""Validation runs without no_grad and sums its losses, so every batch's activations stay until the
function returns. Training itself is healthy."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def validate(model, loader):
    total_loss = 0
    for (x,) in loader:
        total_loss += model(x.to("cuda")).mean()  # site
    return total_loss.item()


model = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 1)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
training = DataLoader(TensorDataset(torch.zeros(30 * 32, 128)), batch_size=32)
validation = DataLoader(TensorDataset(torch.zeros(40 * 32, 128)), batch_size=32)

for _ in range(3):
    for (x,) in training:
        optimizer.zero_grad()
        model(x.to("cuda")).mean().backward()
        optimizer.step()
    validate(model, validation)
