"""A job is the process that the user started and all its descendants. This module tells them
apart, so that each writes files of its own, and lets the first learn what the others reported."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from treering.errors import SettingError
from treering.settings import Settings

_FIRST_PID = "_TREERING_FIRST_PID"
_VERDICTS_FILE = "_TREERING_VERDICTS_FILE"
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
    if rank() is not None and not _inherited_rank():
        return path.with_name(f"{path.stem}.rank{rank()}{path.suffix}")
    if not is_first_process():
        return path.with_name(f"{path.stem}.pid{os.getpid()}{path.suffix}")
    return path


def children_files(path: Path) -> list[Path]:
    """The files that `own_path` has led ranks and other children to write."""
    theirs = re.compile(rf"{re.escape(path.stem)}\.(rank|pid)\d+{re.escape(path.suffix)}")
    return sorted(file for file in path.parent.glob("*.*") if theirs.fullmatch(file.name))


def _obstacle(path: Path, inputs: Iterable[Path]) -> str | None:
    if path.is_dir():
        return "it is a directory. Name a file in it"
    if not path.parent.is_dir():
        return f"there is no directory {path.parent}. Create it, or name another file"
    if path.exists():
        if not path.is_file():
            return "it is not a regular file. Name an ordinary file"
        if path.suffix == ".py" or any(i.exists() and path.samefile(i) for i in inputs):
            return "that would overwrite an input or a script. Name another file"
        if not os.access(path, os.W_OK):
            return "it is read-only. Name another file"
    tempfile.NamedTemporaryFile(dir=path.parent).close()
    return None


def check_writable(path: Path, purpose: str, inputs: Iterable[Path] = ()) -> None:
    """Raises unless the file could be written without harming the inputs. Changes nothing."""
    try:
        obstacle = _obstacle(path, inputs)
    except OSError as error:
        obstacle = f"no file can be made there ({error.strerror}). Name another place"
    if obstacle:
        raise SettingError(f"cannot write the {purpose} to {path}: {obstacle}")


def check_outputs(settings: Settings) -> None:
    """Finds an unwritable report or trace before the job runs, rather than after."""
    if settings.report is not None and settings.report == settings.trace:
        raise SettingError(f"the report and the trace cannot both be {settings.report}")
    for purpose, path in (("report", settings.report), ("trace", settings.trace)):
        if path is not None:
            check_writable(path, purpose)


def collect_verdicts() -> None:
    """Has this process and its descendants note their verdicts. The first makes the file."""
    name = f"treering-verdicts-{os.urandom(12).hex()}"
    os.environ[_VERDICTS_FILE] = os.path.join(tempfile.gettempdir(), name)


def note_verdict(verdict: str) -> None:
    """Records that this process has given its final report."""
    if path := os.environ.get(_VERDICTS_FILE):
        with contextlib.suppress(OSError), open(path, "a", encoding="ascii") as file:
            file.write(verdict + "\n")


def verdicts(*, forget: bool) -> list[str]:
    """The verdicts that the job's processes have noted."""
    path = Path(os.environ[_VERDICTS_FILE])
    try:
        noted = path.read_text(encoding="ascii").split()
    except FileNotFoundError:
        return []
    if forget:
        path.unlink()
    return noted
