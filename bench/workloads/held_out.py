"""Jobs unlike those of workloads.py, to show whether defaults tuned on those hold elsewhere.

Usage: held_out.py NAME [--length FACTOR]. They need only PyTorch, and none branches on a tensor's
value. The last line printed is JSON.
"""

import copy
import random
from collections.abc import Callable

import torch
from runner import main, turns
from torch import Tensor, nn
from torch.nn import functional

rng = random.Random(2)


def blank(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device="cuda")


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def encoder_layer(width: int) -> nn.Module:
    return nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True, norm_first=True)


class UNetLevel(nn.Module):
    """One resolution of a U-Net, around the coarser ones. Its skip connection outlives them."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        width = widths[0]
        self.before, self.after = (
            self.convolutions(width, width),
            self.convolutions(2 * width, width),
        )
        self.attention = encoder_layer(width) if len(widths) <= 2 else None
        self.inner: nn.Module = nn.Identity()
        if len(widths) > 1:
            self.inner = nn.Sequential(
                nn.Conv2d(width, widths[1], 3, stride=2, padding=1),
                UNetLevel(widths[1:]),
                nn.Upsample(scale_factor=2),
                nn.Conv2d(widths[1], width, 3, padding=1),
            )

    @staticmethod
    def convolutions(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        skip = x + self.before(x)
        if self.attention is not None:
            skip = self.attention(skip.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)
        result: Tensor = skip + self.after(torch.cat([skip, self.inner(skip)], dim=1))
        return result


def diffusion() -> None:
    """Aspect-ratio buckets, an averaged copy of the model, and sampling every 15 steps."""
    with torch.device("cuda"):
        model = nn.Sequential(
            nn.Conv2d(4, 320, 1), UNetLevel([320, 640, 1280, 1280]), nn.Conv2d(320, 4, 1)
        )
    average = copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in turns(60):
        latents = blank(6, 4, *rng.choice([(96, 96), (80, 112), (112, 80), (64, 136), (72, 120)]))
        noise = torch.randn_like(latents)
        with torch.autocast("cuda", torch.bfloat16):
            loss = functional.mse_loss(model(latents + noise), noise)
        update(optimizer, loss)
        with torch.no_grad():
            for averaged, parameter in zip(average.parameters(), model.parameters(), strict=True):
                averaged.lerp_(parameter, 0.001)
            if step % 15 == 14:
                sample = blank(8, 4, 128, 128)
                for _ in range(5):
                    sample = sample - 0.1 * average(sample)


def speech() -> None:
    """A transducer. Batches hold a fixed amount of audio, so both their dimensions vary, and one
    tensor (utterances by frames by labels by vocabulary) dwarfs the rest."""
    with torch.device("cuda"):
        subsample = nn.Sequential(nn.Conv1d(80, 512, 3, 2), nn.ReLU(), nn.Conv1d(512, 512, 3, 2))
        encoder = nn.Sequential(*(encoder_layer(512) for _ in range(12)))
        predictor, joiner = nn.Embedding(500, 512), nn.Linear(512, 500)
    optimizer = torch.optim.Adam(
        nn.ModuleList([subsample, encoder, predictor, joiner]).parameters()
    )
    for _ in turns(80):
        frames = min(3000, 200 + int(rng.lognormvariate(6.5, 0.6)))
        utterances = 40_000 // frames
        labels = blank(utterances, int(frames * rng.uniform(0.03, 0.05)), dtype=torch.long)
        with torch.autocast("cuda", torch.bfloat16):
            heard = encoder(subsample(blank(utterances, 80, frames)).transpose(1, 2))
            logits = joiner(torch.tanh(heard[:, :, None] + predictor(labels)[:, None]))
            loss = -logits.log_softmax(-1)[..., 0].mean()
        del logits
        update(optimizer, loss)


def prefetch() -> None:
    """A side stream prepares the next clips while the main one trains. The host never waits."""
    with torch.device("cuda"):
        model = nn.Sequential(nn.Linear(3072, 512), *(encoder_layer(512) for _ in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    main_stream, side_stream = torch.cuda.current_stream(), torch.cuda.Stream()

    def load() -> Tensor:
        with torch.cuda.stream(side_stream):
            pixels = blank(32, rng.randint(400, 1000), 3072, dtype=torch.uint8)
            return (pixels.float() - 128) / 64

    upcoming = load()
    for _ in turns(200):
        main_stream.wait_stream(side_stream)
        clips = upcoming
        clips.record_stream(main_stream)
        upcoming = load()
        update(optimizer, model(clips).square().mean())


def graph_network() -> None:
    """Message passing on sampled subgraphs, whose sizes have a heavy tail."""
    with torch.device("cuda"):
        features = torch.zeros(2_000_000, 256)
        layers = nn.ModuleList(nn.Linear(512, 256) for _ in range(4))
    optimizer = torch.optim.Adam(layers.parameters())
    for _ in turns(150):
        nodes = min(400_000, int(20_000 * rng.paretovariate(2)))
        sources, targets = blank(2, int(nodes * rng.uniform(3, 9)), dtype=torch.long)
        x = features.index_select(0, blank(nodes, dtype=torch.long))
        for layer in layers:
            pairs = torch.cat([x.index_select(0, sources), x.index_select(0, targets)], dim=1)
            x = x.index_add(0, targets, layer(pairs).relu())
        update(optimizer, x.square().mean())


@torch.no_grad()
def serving() -> None:
    """Requests come and go, each with a cache that grows, so that lifetimes do not nest."""
    with torch.device("cuda"):
        model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).half()
    requests: list[tuple[int, list[Tensor]]] = []
    for step in turns(400):
        requests = [(end, caches) for end, caches in requests if end > step]
        while len(requests) < 48 and rng.random() < 0.5:
            prompt = blank(min(16_000, int(rng.lognormvariate(7, 1))), 4096, dtype=torch.half)
            requests.append((step + int(rng.expovariate(1 / 60)), [f(prompt) for f in model]))
        tokens = model(blank(len(requests), 16, 4096, dtype=torch.half))
        for (_, caches), new in zip(requests, tokens, strict=True):
            for index, cache in enumerate(caches):
                caches[index] = torch.cat([cache, new])


def fit_gains(*lengths: int) -> None:
    """Multiplies no matrices, since cuBLAS's workspaces alone would pass 10 MiB."""
    gains = [blank(length).requires_grad_() for length in lengths]
    optimizer = torch.optim.SGD(gains, lr=0.1)
    for _ in turns(20):
        update(optimizer, torch.stack([gain.sigmoid().sum() for gain in gains]).sum())


def tiny_one_tensor() -> None:
    for _ in turns(20):
        blank(10 << 20, dtype=torch.uint8).add_(1)


HELD_OUT: dict[str, Callable[[], None]] = {
    "diffusion": diffusion,
    "speech": speech,
    "prefetch": prefetch,
    "graph_network": graph_network,
    "serving": serving,
    # These need about 10 MiB, in the three ways that PyTorch's allocator treats differently.
    "tiny_mixed": lambda: fit_gains(600_000, 200_000, 50_000, 1000),
    "tiny_small_tensors": lambda: fit_gains(*[100_000] * 12),
    "tiny_one_tensor": tiny_one_tensor,
}


if __name__ == "__main__":
    main(HELD_OUT)
