"""A job is the process that the user started and all its descendants. This module tells them
apart, so that each writes files of its own."""

import os
import re
import sys
from pathlib import Path

_FIRST_PID = "_TREERING_FIRST_PID"
# Where launchers put a process's rank and the number of ranks. Lightning sets only LOCAL_RANK.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("LOCAL_RANK", "WORLD_SIZE"),
)


def begin() -> None:
    """Makes this process the first of a new job."""
    os.environ[_FIRST_PID] = str(os.getpid())


def join() -> None:
    """Begins a job, unless an ancestor has."""
    if _FIRST_PID not in os.environ:
        begin()


def is_first_process() -> bool:
    """Whether this is the process that `treering run` or the first install() began with."""
    return os.environ.get(_FIRST_PID, str(os.getpid())) == str(os.getpid())


def rank() -> int | None:
    """This process's rank in a distributed job, from its launcher's variables."""
    for rank_variable, count_variable in _RANK_VARIABLES:
        number, count = os.environ.get(rank_variable, ""), os.environ.get(count_variable, "")
        if not number.isdecimal():
            continue
        several = count.isdecimal() and int(count) > 1
        if several or (rank_variable == "RANK" and not is_first_process()):
            return int(number)
    return None


def _inherited_rank() -> bool:
    """Whether this is a multiprocessing child of a rank, rather than a rank."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return False
    at_start = Path("/proc/self/environ").read_bytes().split(b"\0")
    return any(f"{variable}={rank()}".encode() in at_start for variable, _ in _RANK_VARIABLES)


def own_path(path: Path) -> Path:
    """This process's version of an output file: r.json, r.rank3.json or r.pid4711.json."""
    is_only_rank = bool(os.environ.get("TREERING_SIM_RANKS"))
    if rank() is not None and not is_only_rank and not _inherited_rank():
        return path.with_name(f"{path.stem}.rank{rank()}{path.suffix}")
    if not is_first_process():
        return path.with_name(f"{path.stem}.pid{os.getpid()}{path.suffix}")
    return path


def children_files(path: Path) -> list[Path]:
    """The files that `own_path` has led ranks and other children to write."""
    theirs = re.compile(rf"{re.escape(path.stem)}\.(rank|pid)\d+{re.escape(path.suffix)}")
    return sorted(file for file in path.parent.glob("*.*") if theirs.fullmatch(file.name))
