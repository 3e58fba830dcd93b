"""Training and inference jobs that fragment a caching allocator.

Usage: workloads.py NAME [--length FACTOR]. Models are built from their configs, so nothing is
downloaded. No job branches on a tensor's value, so each makes the same requests on a simulated
device as on a GPU. The last line printed is JSON.
"""

import logging
import random
from collections.abc import Callable
from typing import Any, cast

import torch
import transformers as hf
from runner import main, turns
from torch import Tensor, nn

Batch = Callable[[], dict[str, Tensor]]
rng = random.Random(1)


def tokens(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.long, device="cuda")


def text(rows: int, shortest: int, longest: int) -> Batch:
    def batch() -> dict[str, Tensor]:
        ids = tokens(rows, rng.randint(shortest, longest))
        return {"input_ids": ids, "labels": ids}

    return batch


def train(model: nn.Module, batch: Batch, steps: int, autocast: bool = True) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters())
    for _ in turns(steps):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = model(**batch())["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def gpt2() -> nn.Module:
    with torch.device("cuda"):
        return hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False))


def llama() -> Any:
    config = hf.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
        use_cache=False,
    )
    with torch.device("cuda"):
        model: nn.Module = hf.LlamaForCausalLM(config)
        return model.to(torch.bfloat16)


def llama_recompute(batch: Batch, steps: int) -> None:
    model = llama()
    model.gradient_checkpointing_enable()
    train(model, batch, steps, autocast=False)


def bert_varlen() -> None:
    with torch.device("cuda"):
        model = hf.BertForSequenceClassification(hf.BertConfig())
    train(model, lambda: {"input_ids": tokens(64, rng.randint(16, 512)), "labels": tokens(64)}, 60)


def resnet_multiscale() -> None:
    def batch() -> dict[str, Tensor]:
        height, width = rng.randrange(256, 800, 32), rng.randrange(256, 800, 32)
        return {
            "pixel_values": torch.empty(8, 3, height, width, device="cuda"),
            "labels": tokens(8),
        }

    with torch.device("cuda"):
        model = hf.ResNetForImageClassification(hf.ResNetConfig())
    train(model, batch, 40)


@torch.no_grad()
def llama_decode() -> None:
    model = llama().eval()
    for _ in turns(4):
        rows = rng.choice([16, 32, 64])
        out = model(tokens(rows, rng.randint(256, 1500)), use_cache=True, logits_to_keep=1)
        for _ in range(60):
            out = model(tokens(rows, 1), past_key_values=out.past_key_values, use_cache=True)


class Experts(nn.Module):
    """Mixture-of-experts layers whose routing, and so every size, changes each step."""

    def __init__(self, layers: int = 8, experts: int = 8, width: int = 1024) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
                for _ in range(experts)
            )
            for _ in range(layers)
        )

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        for layer in cast(list[nn.ModuleList], self.layers):
            cuts = sorted(rng.sample(range(1, len(x)), len(layer) - 1))
            x = x + torch.cat(
                [f(part) for f, part in zip(layer, x.tensor_split(cuts), strict=True)]
            )
        return {"loss": x.square().mean()}


def moe() -> None:
    train(Experts().cuda(), lambda: {"x": torch.empty(65536, 1024, device="cuda")}, 200)


def two_streams() -> None:
    """Two models take turns on their own streams, so either could use the other's cache."""
    jobs = [(gpt2(), torch.cuda.Stream()) for _ in range(2)]
    optimizers = [torch.optim.AdamW(model.parameters()) for model, _ in jobs]
    batch = text(8, 512, 512)
    for _ in turns(20):
        for (model, stream), optimizer in zip(jobs, optimizers, strict=True):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                model(**batch())["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()


WORKLOADS: dict[str, Callable[[], None]] = {
    "gpt2_fixed": lambda: train(gpt2(), text(8, 1024, 1024), 30),
    "gpt2_varlen": lambda: train(gpt2(), text(16, 64, 1024), 60),
    "llama_recompute_fixed": lambda: llama_recompute(text(4, 2048, 2048), 30),
    "llama_recompute_varlen": lambda: llama_recompute(text(4, 256, 4096), 60),
    "bert_varlen": bert_varlen,
    "resnet_multiscale": resnet_multiscale,
    "llama_decode": llama_decode,
    "moe": moe,
    "two_streams": two_streams,
}


if __name__ == "__main__":
    hf.logging.set_verbosity(logging.ERROR)
    main(WORKLOADS)
