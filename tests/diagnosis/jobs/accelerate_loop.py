"""Two epochs of 32 batches, accumulated in fours, with 6 batches of evaluation after each."""

import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def loader(batches):
    return DataLoader(TensorDataset(torch.zeros(batches * 8, 64)), batch_size=8)


def main(leaks):
    accelerator = Accelerator(gradient_accumulation_steps=4, mixed_precision="fp16")
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128))
    model, optimizer, training, evaluation = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), loader(32), loader(6)
    )
    kept_logits = []
    for _ in range(2):
        for (x,) in training:
            with accelerator.accumulate(model):
                logits = model(x)
                accelerator.backward(logits.mean())
                optimizer.step()
                optimizer.zero_grad()
            if leaks:
                kept_logits.append(logits.detach())
        with torch.no_grad():
            torch.cat([accelerator.gather_for_metrics(model(x)) for (x,) in evaluation])


main(leaks="leak" in sys.argv)
