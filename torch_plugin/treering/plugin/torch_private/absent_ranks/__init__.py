"""Lets torch.distributed go on without the ranks that `--sim-ranks` leaves out.

Each absent rank is taken to do what this one does. The simulator's NCCL applies that rule to CUDA
tensors. These modules apply it to what never reaches NCCL: stores, gloo, groups and checkpoints.
"""

from treering.plugin.torch_private.absent_ranks import checkpoints, groups, stores


def stand_in(count: int) -> None:
    """Call it once, before the script uses torch.distributed."""
    checkpoints.stand_in()
    groups.stand_in()
    stores.stand_in(count)
