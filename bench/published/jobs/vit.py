"""Fine-tuning ViT-L/16 on CIFAR-10 with Lightning Fabric, as in pytorch-memory-optim."""

# PyTorch gives the call of a module no type.
# mypy: disable-error-code="no-any-return"

from collections.abc import Iterator
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.strategies.fsdp import FSDPStrategy
from torch import Tensor, nn
from torch.nn import functional

WIDTH, PATCH, SIDE, CLASSES = 1024, 16, 224, 10
VALIDATION_IMAGES = 5000


class Block(nn.Module):
    """Laid out as torchvision's."""

    def __init__(self) -> None:
        super().__init__()
        self.first_norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 16, batch_first=True)
        self.second_norm = nn.LayerNorm(WIDTH)
        self.expand = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, given: Tensor) -> Tensor:
        x = self.first_norm(given)
        x = self.attention(x, x, x, need_weights=False)[0]
        x = x + given
        return x + self.expand(self.second_norm(x))


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.empty(1, 1, WIDTH))
        self.places = nn.Parameter(torch.empty(1, (SIDE // PATCH) ** 2 + 1, WIDTH))
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.blocks = nn.Sequential(*(Block() for _ in range(24)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).mT
        x = torch.cat([self.first.expand(len(x), -1, -1), x], 1)
        placed = x + self.places
        return self.head(self.norm(self.blocks(placed))[:, 0])


def fine_tune(
    precision: Any = "32-true", batch: int = 64, accumulated: int = 1, sharded: bool = False
) -> None:
    if sharded:
        strategy = FSDPStrategy(
            auto_wrap_policy={Block},
            activation_checkpointing_policy={Block},
            limit_all_gathers=False,  # The default until July 2023.
        )
        fabric = Fabric(accelerator="cuda", devices=4, strategy=strategy)
    else:
        fabric = Fabric(accelerator="cuda", devices=1, precision=precision)
    fabric.launch()
    with torch.device("meta"):
        model: Any = Vit()
    model.to_empty(device="cpu")
    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters()))

    def batches(*sizes: int) -> Iterator[tuple[Tensor, Tensor]]:
        for size in sizes:
            images, labels = torch.zeros(size, 3, SIDE, SIDE), torch.zeros(size, dtype=torch.long)
            yield images.cuda(), labels.cuda()

    for step, (images, labels) in enumerate(batches(*[batch] * (4 * accumulated + 1))):
        logits = model(images)
        loss = functional.cross_entropy(logits, labels)
        if accumulated == 1:
            optimizer.zero_grad()
        fabric.backward(loss)
        if step % accumulated == 0:
            optimizer.step()
            if accumulated > 1:
                optimizer.zero_grad()
        logits.argmax(1).cpu()  # The accuracy metric checks its input on the host.
    model.eval()
    with torch.no_grad():
        for images, _ in batches(batch, VALIDATION_IMAGES // fabric.world_size % batch or batch):
            model(images)
