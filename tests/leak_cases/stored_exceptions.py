"""Failed batches are skipped and their exceptions kept for a summary. Each traceback keeps the
frame that raised it, with its tensors."""

import torch
from torch import nn

model = nn.Linear(256, 1024).to("cuda")
skipped = []


def evaluate(batch):
    features = model(batch)  # site
    raise ValueError(f"unexpected shape {tuple(features.shape)}")


batch = torch.randn(256, 256, device="cuda")
with torch.no_grad():
    for _ in range(60):
        try:
            evaluate(batch)
        except ValueError as error:
            skipped.append(error)
