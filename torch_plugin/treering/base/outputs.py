"""Finds out before a job starts whether its files can be written, and without harm."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from treering.base.errors import SettingError
from treering.base.settings import Settings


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


def check_settings(settings: Settings) -> None:
    """Finds an unwritable report or trace before the job runs, rather than after."""
    if settings.report is not None and settings.report == settings.trace:
        raise SettingError(f"the report and the trace cannot both be {settings.report}")
    for purpose, path in (("report", settings.report), ("trace", settings.trace)):
        if path is not None:
            check_writable(path, purpose)
