"""Validation outputs are appended to a list that no epoch clears, and the run ends in training."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

model = nn.Linear(64, 1024).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
training = DataLoader(TensorDataset(torch.zeros(30 * 16, 64)), batch_size=16)
validation = DataLoader(TensorDataset(torch.zeros(10 * 16, 64)), batch_size=16)
validation_outputs = []

for _ in range(5):
    with torch.no_grad():
        for (x,) in validation:
            validation_outputs.append(model(x.to("cuda")))  # site
    for (x,) in training:
        optimizer.zero_grad()
        model(x.to("cuda")).mean().backward()
        optimizer.step()
