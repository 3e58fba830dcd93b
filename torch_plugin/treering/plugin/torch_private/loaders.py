"""DataLoader's iterators and workers."""

from collections.abc import Callable

from torch.utils.data import dataloader
from torch.utils.data._utils import worker

SAMPLER = "_index_sampler"
"""An attribute of the iterator."""
next_batch = dataloader._BaseDataLoaderIter.__next__
worker_loop: Callable[..., None] = worker._worker_loop


def replace_worker_loop(loop: Callable[..., None]) -> None:
    worker._worker_loop = loop
