"""torchtune's own models and losses, in the loop of its recipe for one device."""

# PyTorch gives the call of a module no type, and torchtune is installed apart.
# mypy: disable-error-code="no-any-return, import-not-found"

import sys
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

# What torchtune imports for quantising, images, data and settings. These jobs use none of it.
for unused in (
    *("torchao", "torchao.dtypes", "torchao.dtypes.nf4tensor", "torchao.quantization"),
    *("torchao.quantization.qat", "torchao.quantization.qat.linear", "torchao.utils"),
    *("torchvision", "torchvision.transforms", "torchvision.transforms.v2"),
    *("datasets", "omegaconf", "sentencepiece", "tiktoken", "tiktoken.load"),
):
    sys.modules[unused] = mock.MagicMock(__version__="0.7.0", NF4Tensor=type("Unused", (), {}))

# Importing it asks what the A100 can do, which would start CUDA before the rows fork.
with mock.patch.multiple(
    torch.cuda, is_available=lambda: True, get_device_capability=lambda *_: (8, 0)
):
    from torchtune import modules, training
    from torchtune.data import padded_collate_packed
    from torchtune.models import llama3_2
    from torchtune.modules.loss import CEWithChunkedOutputLoss

BATCH, DOCUMENT = 2, 256


def packed_batch(length: int) -> dict[str, Any]:
    tokens = torch.zeros(length, dtype=torch.long)
    lengths = torch.full((length // DOCUMENT,), DOCUMENT)
    pack = {"tokens": tokens, "labels": tokens, "input_pos": tokens, "seq_lens": lengths}
    return {name: value.to("cuda") for name, value in padded_collate_packed([pack] * BATCH).items()}


def loss_of(model: Any, loss_function: nn.Module, batch: dict[str, Any]) -> Tensor:
    labels = batch.pop("labels")
    logits = model(**batch)
    if isinstance(logits, list):
        return loss_function(logits, labels)
    return loss_function(logits.flatten(0, 1), labels.flatten())


def fine_tune(
    name: str,
    length: int,
    compiled: bool = False,
    chunked: bool = False,
    checkpointed: bool = False,
    in_backward: bool = False,
) -> None:
    with training.set_default_dtype(torch.bfloat16), torch.device("cuda"):
        model = getattr(llama3_2, name)()
    loss_function = CEWithChunkedOutputLoss() if chunked else torch.nn.CrossEntropyLoss()
    if chunked:
        model.set_num_output_chunks(loss_function.num_output_chunks)
    if compiled:
        training.compile_model(model, verbose=False)
        training.compile_loss(loss_function, verbose=False)  # The recipe drops the result too.
    if checkpointed:
        training.set_activation_checkpointing(model, {modules.TransformerSelfAttentionLayer})
    if in_backward:
        optimizers = {parameter: torch.optim.AdamW([parameter]) for parameter in model.parameters()}
        training.register_optim_in_bwd_hooks(model, optimizers)
    else:
        optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        batch = packed_batch(length)
        loss_of(model, loss_function, batch).backward()
        if not in_backward:
            optimizer.step()
            optimizer.zero_grad()
