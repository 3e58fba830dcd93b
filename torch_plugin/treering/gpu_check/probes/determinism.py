"""Makes PyTorch compute the same bits in every run, whichever allocator serves it."""

import os

import torch


def begin() -> None:
    """Imports much of PyTorch, so call it before forking."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # read when cuBLAS first starts
    torch.use_deterministic_algorithms(True)
    # Filling each new tensor would also hide what a block held before.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
