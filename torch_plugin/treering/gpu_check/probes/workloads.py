"""Jobs that are hard on an allocator, in plain PyTorch. Each yields once it is set up, and then
after every step. None branches on a value, so every allocator gets the same requests."""

import itertools
import random
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Steps = Iterator[None]
WORDS, WIDTH, HEAD_WIDTH = 32_000, 1024, 64


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.expand = nn.Sequential(nn.LayerNorm(WIDTH), *feed_forward())

    def forward(self, x: Tensor, cache: list[Tensor] | None = None) -> Tensor:
        heads = self.project(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind()
        if cache:
            key, value = torch.cat([cache[0], key], dim=2), torch.cat([cache[1], value], dim=2)
        if cache is not None:
            cache[:] = key, value
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=x.size(1) > 1)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        result: Tensor = x + self.expand(x)
        return result


class LanguageModel(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        with torch.device("cuda"):
            self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
            self.layers = nn.ModuleList(Layer() for _ in range(depth))

    def loss(self, words: Tensor, recompute: bool) -> Tensor:
        x = self.embedding(words)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if recompute else layer(x)
        return functional.cross_entropy(self.head(x).flatten(0, 1), words.roll(-1, 1).flatten())

    def next_words(self, words: Tensor, caches: list[list[Tensor]]) -> Tensor:
        x = self.embedding(words)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        chosen: Tensor = self.head(x[:, -1:]).argmax(-1)
        return chosen


def feed_forward() -> nn.Sequential:
    return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))


def text(rows: int, length: int) -> Tensor:
    return torch.randint(WORDS, (rows, length), device="cuda")


def train(model: nn.Module, loss: Callable[[], Tensor], steps: int) -> Steps:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    yield
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def transformer_fixed() -> Steps:
    model = LanguageModel(depth=8)
    return train(model, lambda: model.loss(text(8, 1024), recompute=False), steps=30)


def transformer_varlen() -> Steps:
    """Recomputes activations, and no two steps have the same sizes."""
    model, rng = LanguageModel(depth=8), random.Random(0)
    return train(model, lambda: model.loss(text(8, rng.randint(128, 1536)), recompute=True), 40)


@torch.no_grad()
def decode() -> Steps:
    """Each token makes every layer's cache a little longer than the block that it just freed."""
    model = LanguageModel(depth=12).bfloat16()
    yield
    for rows, prompt_length in ((32, 700), (48, 400)):
        words = text(rows, prompt_length)
        caches: list[list[Tensor]] = [[] for _ in model.layers]
        for _ in range(150):
            words = model.next_words(words, caches)
            yield


def convolutions_multiscale() -> Steps:
    widths, rng = (3, 64, 128, 256, 512), random.Random(0)
    model = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        model.extend([nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()])
        model.extend([nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs), nn.ReLU()])
    model.cuda()

    def loss() -> Tensor:
        # Few shapes, because cuDNN plans anew for each.
        height, width = rng.choice([(256, 256), (320, 448), (512, 384)])
        result: Tensor = model(torch.randn(32, 3, height, width, device="cuda")).square().mean()
        return result

    return train(model, loss, steps=40)


def mixture_of_experts() -> Steps:
    """The routing, and so every size, changes each step."""
    rng, rows = random.Random(0), 32_768
    with torch.device("cuda"):
        layers = [[feed_forward() for _ in range(6)] for _ in range(3)]

    def loss() -> Tensor:
        x = torch.randn(rows, WIDTH, device="cuda")
        for experts in layers:
            parts = x.tensor_split(sorted(rng.sample(range(1, rows), len(experts) - 1)))
            x = x + torch.cat([expert(part) for expert, part in zip(experts, parts, strict=True)])
        return x.square().mean()

    return train(nn.ModuleList(expert for experts in layers for expert in experts), loss, steps=40)


def prefetch() -> Steps:
    """A side stream prepares the next batch while the main one trains. The host never waits."""
    rng, main, side = random.Random(0), torch.cuda.current_stream(), torch.cuda.Stream()
    with torch.device("cuda"):
        model = nn.Sequential(Layer(), Layer())

    def load() -> Tensor:
        with torch.cuda.stream(side):
            return (torch.rand(16, rng.randint(400, 1000), WIDTH, device="cuda") - 0.5) * 4

    upcoming = load()

    def loss() -> Tensor:
        nonlocal upcoming
        main.wait_stream(side)
        batch, upcoming = upcoming, load()
        batch.record_stream(main)
        result: Tensor = model(batch).square().mean()
        return result

    return train(model, loss, steps=100)


@torch.no_grad()
def serving() -> Steps:
    """Requests come and go, each with a cache that grows, so that lifetimes do not nest."""
    rng, width = random.Random(0), 4 * WIDTH
    model = nn.Linear(width, width, device="cuda", dtype=torch.half)
    caches: list[tuple[int, Tensor]] = []

    def embed(*shape: int) -> Tensor:
        result: Tensor = model(torch.randn(*shape, width, device="cuda", dtype=torch.half))
        return result

    yield
    for step in range(400):
        caches = [(end, cache) for end, cache in caches if end > step]
        while len(caches) < 48 and rng.random() < 0.5:
            prompt_length = min(16_000, 1 + int(rng.lognormvariate(7, 1)))
            caches.append((step + int(rng.expovariate(1 / 60)), embed(prompt_length)))
        for index, words in enumerate(embed(len(caches), 16)):
            caches[index] = caches[index][0], torch.cat([caches[index][1], words])
        yield


WORKLOADS: tuple[Callable[[], Steps], ...] = (
    transformer_fixed,
    decode,
    transformer_varlen,
    mixture_of_experts,
    serving,
    convolutions_multiscale,
    prefetch,
)
