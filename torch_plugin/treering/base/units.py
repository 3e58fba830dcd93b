"""Sizes and counts as people write and read them."""

import re
from fractions import Fraction

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)(b?)|b)?", re.IGNORECASE | re.ASCII)
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def is_size(text: str) -> bool:
    """Whether `parse_size` reads it."""
    return _SIZE.fullmatch(text.strip()) is not None


def parse_size(text: str) -> int:
    """Reads `24GiB`, `1.5 GB` or a number of bytes. GB is 10**9; GiB, Gi and G are 2**30."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise ValueError("it is not a size: write a number and a unit, such as 24GiB or 500MB")
    number, prefix, binary, suffix = match.groups()
    base = 1000 if suffix and not binary else 1024
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Fraction(number) * base**power)


def unit_for(size_bytes: float) -> tuple[str, int]:
    """The unit in which to write a size, and its number of bytes."""
    power = 0
    while power < len(_UNITS) - 1 and abs(round(size_bytes / 1024**power, 1)) >= 1024:
        power += 1
    return _UNITS[power], 1024**power


def format_size(size_bytes: float) -> str:
    """Writes `512 B` or `48.0 MiB`."""
    unit, unit_bytes = unit_for(size_bytes)
    return f"{size_bytes / unit_bytes:.{int(unit_bytes > 1)}f} {unit}"


def plural(count: int, noun: str) -> str:
    """Writes `1 step` or `4,000 steps`."""
    return f"{count:,} {noun}" + "s" * (count != 1)
