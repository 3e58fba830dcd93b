"""CloudGPUFit's inference in float16. Loading decides the first segments, so each model is loaded
as it was there, by from_pretrained, from a checkpoint of zeros with the real one's types."""

import json
import struct
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# If it is installed, it is too new for this transformers.
sys.modules["kernels"] = None  # type: ignore[assignment]
import transformers as hf  # noqa: E402

_LLAMA = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
_VIT = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24}
_IMAGENET = {"num_labels": 1000}
_RESNET_18 = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
MODELS: dict[str, tuple[Any, dict[str, Any]]] = {
    "gpt2": (hf.GPT2LMHeadModel, {}),
    "tinyllama-1.1b": (hf.LlamaForCausalLM, {**_LLAMA, "num_key_value_heads": 4}),
    "t5-small": (hf.T5ForConditionalGeneration, {"decoder_start_token_id": 0}),
    "resnet-18": (hf.ResNetForImageClassification, {**_RESNET_18, **_IMAGENET}),
    "resnet-50": (hf.ResNetForImageClassification, _IMAGENET),
    "mobilenet-v2": (hf.MobileNetV2ForImageClassification, {"num_labels": 1001}),
    "vit-large": (hf.ViTForImageClassification, {**_VIT, "num_attention_heads": 16, **_IMAGENET}),
}


def write_zeros(model: nn.Module, path: Path, floats: tuple[str, int]) -> None:
    """A safetensors file whose data are one hole. Tied weights are stored once."""
    stored = dict(model.named_parameters()) | dict(model.named_buffers())
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in sorted(stored.keys() & model.state_dict().keys()):
        tensor = stored[name]
        kind, element_bytes = floats if tensor.is_floating_point() else ("I64", 8)
        start, end = end, end + tensor.numel() * element_bytes
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def load(name: str) -> Any:
    torch.backends.cudnn.allow_tf32 = False
    kind, sizes = MODELS[name]
    config = kind.config_class(**sizes)
    floats = ("BF16", 2) if name == "tinyllama-1.1b" else ("F32", 4)  # They are cast on the device.
    with tempfile.TemporaryDirectory() as folder:
        with torch.device("meta"):
            write_zeros(kind(config), Path(folder, "model.safetensors"), floats)
        kind.config_class(**sizes).save_pretrained(folder)
        model = kind.from_pretrained(folder, torch_dtype=torch.float16, device_map={"": "cuda:0"})
    return model.to("cuda", torch.float16).eval()


def measure_the_fourth(call: Callable[..., object], inputs: dict[str, Tensor]) -> None:
    """Once a call reserves nothing new, every later one repeats it."""
    for _ in range(4):
        torch.cuda.reset_peak_memory_stats()
        reserved_bytes = torch.cuda.memory_reserved()
        with torch.inference_mode():
            call(**{name: tensor.cuda() for name, tensor in inputs.items()})
        if torch.cuda.memory_reserved() == reserved_bytes:
            return


def generate(model: str, batch: int, prompt: int, new: int) -> None:
    loaded = load(model)
    padding = loaded.config.eos_token_id
    options = {"min_new_tokens": new, "max_new_tokens": new, "pad_token_id": padding}
    inputs = {
        "input_ids": torch.randint(3, 30000, (batch, prompt)),
        "attention_mask": torch.ones(batch, prompt, dtype=torch.long),
    }
    measure_the_fourth(lambda **on_device: loaded.generate(**on_device, **options), inputs)


def classify(model: str, batch: int, side: int) -> None:
    images = torch.zeros(batch, 3, side, side, dtype=torch.float16)
    measure_the_fourth(load(model), {"pixel_values": images})
