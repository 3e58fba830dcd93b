"""A trainer object keeps every output. Training is followed by a healthy evaluation, which does not
make the growth any less of a leak."""

import torch
from torch import nn


class Trainer:
    def __init__(self):
        self.model = nn.Linear(128, 512).to("cuda")
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.outputs = []

    def fit(self, steps):
        for _ in range(steps):
            output = self.model(torch.randn(64, 128, device="cuda"))  # site
            self.optimizer.zero_grad()
            output.mean().backward()
            self.optimizer.step()
            self.outputs.append({"output": output.detach()})

    @torch.no_grad()
    def evaluate(self, batches):
        for _ in range(batches):
            self.model(torch.randn(64, 128, device="cuda"))


trainer = Trainer()
trainer.fit(steps=80)
trainer.evaluate(batches=60)
