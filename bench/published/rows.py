"""Peak memory that others measured on GPUs, and the job that rebuilds each figure.

A job is given only what its source says about the run. It never sees the figure.
"""

from dataclasses import dataclass, field
from typing import Any

MIB, GIB, GB = 2**20, 2**30, 10**9


@dataclass(frozen=True)
class Row:
    source: str
    name: str
    job: str
    """MODULE.FUNCTION in jobs/."""
    gpu: str
    arguments: dict[str, Any] = field(default_factory=dict)
    allocated: float | None = None
    reserved: float | None = None
    """In bytes, where the source gives them."""
    ranks: int | None = None
    capacity_gib: int | None = None

    @property
    def key(self) -> str:
        return f"{self.source}: {self.name}"


def liger(name: str, job: str, mib: float, **arguments: Any) -> Row:
    return Row("Liger-Kernel", name, f"layers.{job}", "A100-80GB", arguments, allocated=mib * MIB)


def from_scratch(name: str, gib: float, ranks: int | None = None, **arguments: Any) -> Row:
    figures: dict[str, Any] = {"reserved": gib * GIB, "ranks": ranks}
    return Row("LLMs-from-scratch", name, "gpt2.train", "A100-40GB", arguments, **figures)


def memory_optim(name: str, gb: float, ranks: int | None = None, **arguments: Any) -> Row:
    figures: dict[str, Any] = {"reserved": gb * GB, "ranks": ranks}
    return Row("pytorch-memory-optim", name, "vit.fine_tune", "A100-40GB", arguments, **figures)


def torchtitan(name: str, gib: float, ranks: int | None, **arguments: Any) -> Row:
    figures: dict[str, Any] = {"reserved": gib * GIB, "ranks": ranks, "capacity_gib": 94}
    return Row("torchtitan", name, "titan.train", "H100", arguments, **figures)


def torchtune(name: str, gpu: str, gib: float, /, **arguments: Any) -> Row:
    return Row("torchtune", name, "tune.fine_tune", gpu, arguments, allocated=gib * GIB)


def cloud(name: str, job: str, allocated_mib: float, reserved_mib: float, **arguments: Any) -> Row:
    figures: dict[str, Any] = {"allocated": allocated_mib * MIB, "reserved": reserved_mib * MIB}
    return Row("CloudGPUFit", name, f"inference.{job}", "RTX3090", arguments, **figures)


def generation(model: str, batch: int, prompt: int, new: int, *figures: float) -> Row:
    name = f"{model}, batch {batch}, {prompt} + {new} tokens"
    return cloud(name, "generate", *figures, model=model, batch=batch, prompt=prompt, new=new)


def images(model: str, batch: int, side: int, *figures: float) -> Row:
    name = f"{model}, batch {batch}, {side} pixels"
    return cloud(name, "classify", *figures, model=model, batch=batch, side=side)


_BF16: dict[str, Any] = {"stored_mask": False, "fused": True, "bf16": True}
_FLASH = {**_BF16, "native_layers": True, "flash": True}
_LARGE = {**_FLASH, "compiled": True, "words": 50304, "batch": 32}
_3B: dict[str, Any] = {"name": "llama3_2_3b", "length": 4096}
_CHUNKED = {**_3B, "compiled": True, "chunked": True}
_IN_BACKWARD = {**_CHUNKED, "checkpointed": True, "in_backward": True}

ROWS = (
    liger("Cross-entropy, 4,096 words", "cross_entropy", 1280.1259765625, words=4096),
    liger("Cross-entropy, 131,072 words", "cross_entropy", 40960.125, words=131072),
    liger("GeGLU, 1,024 tokens", "geglu", 1992.25, length=1024, backward=True),
    liger("GeGLU, 8,192 tokens", "geglu", 12212.25, length=8192, backward=True),
    liger("GeGLU, 4,096 tokens, forward", "geglu", 3538.25, length=4096, backward=False),
    from_scratch("Baseline", 26.2617),
    from_scratch("Mask on the fly", 26.2422, stored_mask=False),
    from_scratch("+ fused AdamW, bfloat16", 13.7871, **_BF16),
    from_scratch("+ PyTorch's layers", 11.5645, **_BF16, native_layers=True),
    from_scratch("+ flash attention", 5.9004, **_FLASH),
    from_scratch("+ compiled, 50,304 words, batch 32", 22.5078, **_LARGE),
    from_scratch("+ DDP on 4 GPUs", 22.7969, ranks=4, **_LARGE),
    memory_optim("float32, batch 64", 26.84),
    memory_optim("Mixed float16", 18.21, precision="16-mixed"),
    memory_optim("bfloat16", 13.82, precision="bf16-true"),
    memory_optim("bfloat16, batch 16", 5.69, precision="bf16-true", batch=16),
    memory_optim("bfloat16, 4 batches of 4", 3.91, precision="bf16-true", batch=4, accumulated=4),
    memory_optim("FSDP1 on 4 GPUs, checkpointed", 6.59, ranks=4, sharded=True),
    torchtitan("FSDP2 on 8 GPUs", 82.4, 8),
    torchtitan("FSDP2 on 128 GPUs", 67.0, 128),
    torchtitan("FSDP2 on 8 GPUs, compiled", 77.0, 8, compiled=True),
    torchtitan("FSDP2 on 128 GPUs, compiled", 62.0, 128, compiled=True),
    torchtune("3B, packed", "A100-80GB", 60.0, **_3B),
    torchtune("+ compiled", "A100-80GB", 51.0, **_3B, compiled=True),
    torchtune("+ chunked loss", "A100-80GB", 42.9, **_CHUNKED),
    torchtune("+ checkpointed", "A100-80GB", 24.9, **_CHUNKED, checkpointed=True),
    torchtune("+ step in backward", "A100-80GB", 23.1, **_IN_BACKWARD),
    generation("gpt2", 8, 128, 128, 417.689453125, 476),
    generation("gpt2", 32, 512, 128, 2719.6240234375, 3584),
    generation("gpt2", 32, 128, 512, 1020.93408203125, 2066),
    generation("gpt2", 128, 128, 512, 3309.50830078125, 21026),
    generation("tinyllama-1.1b", 32, 256, 128, 2678.55517578125, 2864),
    generation("t5-small", 32, 256, 128, 363.67626953125, 450),
    images("resnet-18", 8, 512, 186.83642578125, 242),
    images("resnet-50", 1, 224, 65.95263671875, 86),
    images("resnet-50", 32, 224, 254.5791015625, 368),
    images("resnet-50", 128, 512, 4091.14208984375, 6168),
    images("mobilenet-v2", 16, 224, 109.9140625, 132),
    images("mobilenet-v2", 128, 256, 996.9873046875, 1674),
    images("vit-large", 32, 224, 760.39453125, 862),
)
