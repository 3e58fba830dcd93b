"""GPT-2 124M as LLMs-from-scratch trains it, with its evaluations and its sample of text.

Reserved memory depends on when each tensor dies, so values live as long here as they do there.
"""

# PyTorch gives the call of a module no type.
# mypy: disable-error-code="no-any-return"

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, LENGTH, DROPOUT = 768, 12, 1024, 0.1


class PlainNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = x.mean(-1, keepdim=True), x.var(-1, keepdim=True, unbiased=False)
        normal = (x - mean) / (variance + 1e-5).sqrt()
        return self.gain * normal + self.bias


class PlainGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)))


class PlainAttention(nn.Module):
    mask: Tensor | None

    def __init__(self, stored_mask: bool) -> None:
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("mask", torch.ones(LENGTH, LENGTH) if stored_mask else None)

    def forward(self, x: Tensor) -> Tensor:
        length = x.size(1)
        k, q, v = (
            project(x).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for project in (self.k, self.q, self.v)
        )
        scores = q @ k.mT
        if self.mask is None:
            future = torch.ones(length, length, device=x.device, dtype=torch.bool).triu(1)
        else:
            future = self.mask.bool()[:length, :length]
        scores.masked_fill_(future, -torch.inf)
        weights = (scores / k.size(-1) ** 0.5).softmax(-1)
        weights = functional.dropout(weights, DROPOUT, self.training)
        mixed = (weights @ v).transpose(1, 2).flatten(2)
        return self.merge(mixed)


class FlashAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        dropout = DROPOUT if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(q, k, v, None, dropout, is_causal=True)
        return self.merge(mixed.transpose(1, 2).contiguous().flatten(2))


class Block(nn.Module):
    def __init__(
        self,
        attention: Callable[..., nn.Module],
        norm: Callable[..., nn.Module],
        gelu: Callable[..., nn.Module],
    ) -> None:
        super().__init__()
        self.attend = attention()
        self.expand = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), gelu(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.norms = nn.ModuleList([norm(WIDTH), norm(WIDTH)])

    def forward(self, x: Tensor) -> Tensor:
        for norm, branch in zip(self.norms, (self.attend, self.expand), strict=True):
            y = branch(norm(x))
            y = functional.dropout(y, DROPOUT, self.training)
            x = y + x
            del y
        return x


class Gpt(nn.Module):
    def __init__(
        self,
        words: int,
        attention: Callable[..., nn.Module],
        norm: Callable[..., nn.Module],
        gelu: Callable[..., nn.Module],
    ) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*(Block(attention, norm, gelu) for _ in range(12)))
        self.norm, self.head = norm(WIDTH), nn.Linear(WIDTH, words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        words = self.words(tokens)
        places = self.places(torch.arange(tokens.size(1), device=tokens.device))
        x = functional.dropout(words + places, DROPOUT, self.training)
        x = self.blocks(x)
        x = self.norm(x)
        return self.head(x)


def loss_of(model: Any, batch: int) -> Tensor:
    tokens, targets = (torch.zeros(batch, LENGTH, dtype=torch.long).cuda() for _ in range(2))
    logits = model(tokens)
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


@torch.no_grad()
def evaluate(model: Any, batch: int) -> None:
    model.eval()
    for _ in ("training set", "validation set"):
        loss_of(model, batch).item()
    model.train()


@torch.no_grad()
def sample(model: Any) -> None:
    model.eval()
    tokens = torch.zeros(1, 4, dtype=torch.long).cuda()
    for _ in range(50):
        logits = model(tokens)[:, -1]
        tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)
    model.train()


def train(
    stored_mask: bool = True,
    fused: bool = False,
    bf16: bool = False,
    native_layers: bool = False,
    flash: bool = False,
    compiled: bool = False,
    words: int = 50257,
    batch: int = 8,
) -> None:
    attention = FlashAttention if flash else functools.partial(PlainAttention, stored_mask)
    native = nn.LayerNorm, functools.partial(nn.GELU, approximate="tanh")
    with torch.device("meta"):
        model: Any = Gpt(words, attention, *(native if native_layers else (PlainNorm, PlainGelu)))
    model.to_empty(device="cuda").to(torch.bfloat16 if bf16 else torch.float32)
    uncompiled = model
    model = torch.compile(model) if compiled else model
    if "RANK" in os.environ:
        dist.init_process_group("nccl")
        model = nn.parallel.DistributedDataParallel(model, device_ids=[0])
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused or None)
    for step in range(6):
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        optimizer.step()
        if step % 3 == 0:
            evaluate(model, batch)
    sample(uncompiled)  # Its tensors are tiny, and compiling for them takes minutes.
