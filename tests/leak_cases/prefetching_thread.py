"""A thread keeps up to 16 batches ahead on the device, and the model is checkpointed."""

import queue
import threading

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

ready = queue.Queue(maxsize=16)


def prefetch():
    for (x,) in DataLoader(TensorDataset(torch.zeros(150 * 16, 128)), batch_size=16):
        ready.put(x.to("cuda"))
    ready.put(None)


model = nn.Sequential(nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 4)).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
threading.Thread(target=prefetch).start()
while (batch := ready.get()) is not None:
    optimizer.zero_grad()
    checkpoint(model, batch, use_reentrant=False).mean().backward()
    optimizer.step()
