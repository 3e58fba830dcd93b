"""Two epochs of 15 optimizer steps, of 2 batches each, with 6 batches of validation after each."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

LEAKS = "leak" in sys.argv


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Linear(64, 256), nn.Linear(256, 128)
        self.kept_logits = []

    def training_step(self, batch):
        logits = self.head(self.encoder(batch[0]))
        if LEAKS:
            self.kept_logits.append(logits.detach())
        self.log("loss", logits.mean(), on_epoch=True)
        return logits.mean()

    def validation_step(self, batch):
        self.log("validation_loss", self.head(self.encoder(batch[0])).mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def loader(batches):
    return DataLoader(TensorDataset(torch.zeros(batches * 8, 64)), batch_size=8)


model = Regressor()
trainer = lightning.Trainer(
    accelerator="cuda",
    devices=1,
    max_epochs=2,
    accumulate_grad_batches=2,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(model, loader(30), loader(6))
