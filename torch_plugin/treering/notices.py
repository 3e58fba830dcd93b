"""Lines about the job's set-up, which every rank would otherwise repeat."""

import functools
import os

from treering.render.terminal import print_notice

# The innermost launcher first: torchrun may itself run under mpirun or srun.
_LOCAL_RANK_VARIABLES = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "SLURM_LOCALID",
)


@functools.cache
def say_once(text: str) -> None:
    """Prints it once in this process, and only in each machine's first rank."""
    local_ranks = (os.environ[name] for name in _LOCAL_RANK_VARIABLES if name in os.environ)
    if next(local_ranks, "0") == "0":
        print_notice(text)
