"""Reads a CSV table however a spreadsheet or an editor has saved it again."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import BinaryIO, TextIO

MAX_LINE_CHARACTERS = 1 << 16
MAX_LINES_BEFORE_TABLE = 100

_DELIMITERS = ",;\t|"
_WHOLE = re.compile(
    r"(?P<digits>\d+|[1-9]\d{0,2}(?:(?P<group>\D)\d{2,3})*(?P<last>\D)\d{3})"
    r"(?:(?P<point>[.,])0*)?",
    re.ASCII,
)
_GROUP_MARKS = ".,'_ \u00a0\u202f\u2019\ufffd"
SCIENTIFIC = re.compile(r"\d(?:[.,]\d{1,20})?[eE]\+\d{1,2}", re.ASCII)


class LineTooLong(ValueError):
    pass


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise LineTooLong(f"a line is beyond the limit of {MAX_LINE_CHARACTERS:,} characters")
        yield line


def table(
    file: BinaryIO, head: bytes, begins_table: Callable[[list[str]], bool]
) -> tuple[int, str, Iterator[list[str]]] | None:
    """Skips titles and hints. Returns the first row's line number, the delimiter and the rows."""
    # The cells that matter are ASCII, so UTF-8 serves for the 8-bit encodings too.
    encoding = json.detect_encoding(head)
    lines = _lines(io.TextIOWrapper(file, encoding, errors="replace", newline=""))
    for number, line in enumerate(itertools.islice(lines, MAX_LINES_BEFORE_TABLE), 1):
        for delimiter in _DELIMITERS:
            if begins_table(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                rest = itertools.chain([line], lines)
                return (
                    number,
                    delimiter,
                    csv.reader(rest, delimiter=delimiter, skipinitialspace=True),
                )
    return None


class WholeNumbers:
    """Reads one column's whole numbers: 1024, 1,024, 1.024, 1 024, 1024.00 or 1.024E+03."""

    def __init__(self, delimiter: str) -> None:
        # A file separated by commas comes from a locale whose decimal mark is the point.
        self._group_mark = "," if delimiter == "," else None
        self.rounded_count = 0

    def read(self, cell: str) -> int:
        """Raises ValueError, with the rest of a sentence that begins with the cell."""
        text = cell.strip().lstrip("'+").removeprefix('="').removesuffix('"')
        if SCIENTIFIC.fullmatch(text):
            number = Decimal(text.replace(",", "."))
            self.rounded_count += number.as_tuple().exponent != 0
            return int(number)
        match = _WHOLE.fullmatch(text) if len(text) < 40 else None
        mark = match["last"] if match else None
        if match is None or (mark and (mark not in _GROUP_MARKS or mark == match["point"])):
            raise ValueError("is not a whole number")
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
            if self._group_mark is None:
                raise ValueError(f"could be {text[:-4]} or {text[:-4]}000")
            return int(text[:-4]) * (1000 if text[-4] == self._group_mark else 1)
        self._group_mark = mark or self._group_mark
        return int(re.sub(r"\D", "", match["digits"]))
