"""Trains in deterministic mode, with shapes that keep changing, and prints every loss exactly."""

import random

import torch
from torch import Tensor, nn
from torch.nn import functional

from treering.gpu_check.outcomes import Outcome, measured
from treering.gpu_check.probes import determinism, fragmented
from treering.gpu_check.probes.serving import serve

STEPS = 30
BATCH, WORDS, WIDTH = 8, 8192, 256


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


def train() -> list[float]:
    torch.manual_seed(0)
    shapes = random.Random(0)
    model, side = Captioner().cuda(), torch.cuda.Stream()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(STEPS):
        edge, length = shapes.randrange(32, 128, 16), shapes.randrange(128, 512)
        images, words = torch.randn(BATCH, 3, edge, edge), torch.randint(WORDS, (BATCH, length))
        loss = model(*prefetched(side, images, words))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def training() -> Outcome:
    determinism.begin()
    with fragmented.fragmented_memory():
        losses = train()
    return measured(
        losses=[loss.hex() for loss in losses],
        stitched_allocations=fragmented.stitched_allocations(),
        refusals=fragmented.refusals(),
    )


if __name__ == "__main__":
    serve({"training": training})
