"""Trains in deterministic mode, with shapes that keep changing, and prints every loss exactly."""

import random

import torch
from outcomes import publish
from torch import Tensor, nn
from torch.nn import functional

from treering import core, plugin

STEPS = 30
WORDS, WIDTH = 8192, 256


class Captioner(nn.Module):
    """Convolutions, attention and a wide output layer, so that cuDNN and cuBLAS both run."""

    def __init__(self) -> None:
        super().__init__()
        self.eye = nn.Sequential(
            nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, WIDTH, 3, stride=2)
        )
        self.embedding = nn.Embedding(WORDS, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        scene = self.eye(images).mean((2, 3))[:, None]
        logits = self.head(self.encoder(self.embedding(words) + scene))
        return functional.cross_entropy(logits.flatten(0, 1), words.roll(-1, 1).flatten())


def prefetched(side: torch.cuda.Stream, *tensors: Tensor) -> list[Tensor]:
    with torch.cuda.stream(side):
        copies = [tensor.pin_memory().cuda(non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream().wait_stream(side)
    for copy in copies:
        copy.record_stream(torch.cuda.current_stream())
    return copies


def stitched_allocations() -> int:
    backend = plugin.backend()
    if backend is None or not backend.allocator_address:
        return 0
    return int(core.Allocator(backend.allocator_address).stats(0).stitched_allocations)


def main() -> None:
    torch.use_deterministic_algorithms(True)
    # Filling each new tensor would also hide what a block held before.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.manual_seed(0)
    shapes = random.Random(0)
    model, side = Captioner().cuda(), torch.cuda.Stream()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(STEPS):
        edge, length = shapes.randrange(32, 128), shapes.randrange(64, 512)
        batch = prefetched(side, torch.randn(16, 3, edge, edge), torch.randint(WORDS, (16, length)))
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    exact = [value.hex() for value in torch.stack(losses).tolist()]
    publish({"losses": exact, "stitched_allocations": stitched_allocations()})


if __name__ == "__main__":
    main()
