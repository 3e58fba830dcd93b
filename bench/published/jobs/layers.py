"""The plain PyTorch layers that Liger-Kernel compares its own with."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

REPEATS = 3


def cross_entropy(words: int, tokens: int = 8 * 2048) -> None:
    logits = torch.randn(tokens, words, device="cuda", requires_grad=True)
    targets = torch.randint(words, (tokens,), device="cuda")
    for _ in range(REPEATS):
        functional.cross_entropy(logits, targets).backward()


def geglu(length: int, backward: bool, width: int = 4096, inner: int = 11008) -> None:
    on_device: dict[str, Any] = {"device": "cuda", "dtype": torch.bfloat16}
    x = torch.randn(8, length, width, requires_grad=True, **on_device)
    shapes = ((width, inner), (width, inner), (inner, width))
    gate, up, down = (nn.Linear(*shape, bias=False, **on_device) for shape in shapes)

    def step() -> None:
        y = down(functional.gelu(gate(x), approximate="tanh") * up(x))
        if backward:
            y.backward(torch.randn_like(y), retain_graph=True)

    for _ in range(REPEATS):
        step()
