"""Llama 3.1 8B as torchtitan trained it in December 2024: FSDP2, selective checkpointing."""

# PyTorch gives the call of a module no type.
# mypy: disable-error-code="no-any-return"

import collections
import gc
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional
from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

WIDTH, INNER, WORDS, LAYERS = 4096, 14336, 128256, 32
HEADS, KEY_HEADS, HEAD_WIDTH = 32, 8, 128
BATCH, LENGTH = 2, 8192
aten = torch.ops.aten


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.empty(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        normal = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
        del wide
        normal = normal.type_as(x)
        return normal * self.gain


def rotate(q: Tensor, k: Tensor, angles: Tensor) -> list[Tensor]:
    pairs = [torch.view_as_complex(x.float().unflatten(-1, (-1, 2))) for x in (q, k)]
    turned = [torch.view_as_real(x * angles[:LENGTH, None]).flatten(3) for x in pairs]
    return [x.type_as(q) for x in turned]


def for_every_head(x: Tensor) -> Tensor:
    return x[:, :, :, None].expand(-1, -1, -1, HEADS // KEY_HEADS, -1).flatten(2, 3)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (WIDTH, KEY_HEADS * HEAD_WIDTH, KEY_HEADS * HEAD_WIDTH, WIDTH)
        self.q, self.k, self.v, self.merge = (linear(WIDTH, width) for width in widths)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        q, k, v = [f(x).unflatten(-1, (-1, HEAD_WIDTH)) for f in (self.q, self.k, self.v)]
        q, k = rotate(q, k, angles)
        k, v = for_every_head(k), for_every_head(v)
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.merge(mixed.transpose(1, 2).contiguous().flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.gate, self.down = linear(WIDTH, INNER), linear(INNER, WIDTH)
        self.up, self.first_norm, self.second_norm = linear(WIDTH, INNER), Norm(), Norm()

    def expand(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.attention(self.first_norm(x), angles)
        return x + self.expand(self.second_norm(x))


class Llama(nn.Module):
    angles: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.register_buffer("angles", torch.empty(LENGTH, HEAD_WIDTH // 2, dtype=torch.complex64))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = Norm(), linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x, self.angles)
        x = self.norm(x)
        return self.head(x)


def keep_attention_and_every_other_product() -> Any:
    products: collections.Counter[bool] = collections.Counter()

    def policy(
        context: Any, operation: Any, *_arguments: Any, **_keywords: Any
    ) -> CheckpointPolicy:
        keeps = operation == aten._scaled_dot_product_flash_attention.default
        if operation == aten.mm.default:
            products[context.is_recompute] += 1
            keeps = products[context.is_recompute] % 2 == 1
        return CheckpointPolicy.MUST_SAVE if keeps else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def train(compiled: bool = False) -> None:
    torch.backends.cuda.enable_cudnn_sdp(False)  # PyTorch did not choose it then.
    gc.disable()  # torchtitan collects every 50 steps.
    dist.init_process_group("nccl")
    with torch.device("meta"):
        model: Any = Llama()
    precision = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    for index, block in enumerate(model.blocks):
        block = checkpoint_wrapper(
            block, context_fn=keep_attention_and_every_other_product, preserve_rng_state=False
        )
        wrapped: Any = torch.compile(block, fullgraph=True) if compiled else block
        is_last = index == LAYERS - 1
        model.blocks[index] = fully_shard(
            wrapped, mp_policy=precision, reshard_after_forward=not is_last
        )
    # PyTorch then kept the root's parameters after the forward pass, whatever it was told.
    fully_shard(model, mp_policy=precision, reshard_after_forward=False)
    model.to_empty(device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for _ in range(4):
        tokens, labels = (torch.zeros(BATCH, LENGTH, dtype=torch.long).cuda() for _ in range(2))
        optimizer.zero_grad()
        logits = model(tokens)
        loss = functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        del logits
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
