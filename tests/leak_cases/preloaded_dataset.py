"""The whole dataset is moved to the device batch by batch before training, and stays there."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 4)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(TensorDataset(torch.zeros(36 * 32, 256)), batch_size=32)
batches = [x.to("cuda") for (x,) in loader]

for _ in range(3):
    for x in batches:
        optimizer.zero_grad()
        model(x).mean().backward()
        optimizer.step()
