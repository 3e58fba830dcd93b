"""Reads report files, which may be damaged, foreign, or from another version of treering.

Format 1 promises a few fields and lets versions add others. So only the promised ones are required,
unknown ones are dropped, and the rest get empty values. Renderers can then trust the schema.
"""

import functools
import json
import types
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from treering.base import job
from treering.base.errors import TreeringError
from treering.reports import schema

MAX_FILE_BYTES = 64 << 20
_LARGEST_NUMBER = 2**64
_REQUIRED: dict[type, set[str]] = {
    schema.Report: {"simulated", "allocator", "generations", "verdict", "findings", "memory"},
    schema.Finding: {"kind", "bytes_per_generation", "first_generation", "last_generation"},
    schema.Site: {"file", "line"},
    schema.JobWarning: {"kind", "message"},
    schema.Memory: {"peak_requested_bytes", "peak_reserved_bytes"},
}
# A later version may add to any other list of words, such as the kinds of warning.
_CLOSED_CHOICES = {"leak", "buildup", "clean", "inconclusive"}
_NAMES = {int: "whole number", float: "number", str: "string", bool: "boolean", list: "list"}
_REMEDY = "Write a new one with `treering run --report FILE`."

_fields = functools.cache(typing.get_type_hints)


class _DamagedError(Exception):
    pass


def _expect(value: object, kind: type, where: str) -> None:
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise _DamagedError(f"{where} should be a JSON {_NAMES.get(kind, 'object')}")
    if isinstance(value, int | float) and not abs(value) < _LARGEST_NUMBER:
        raise _DamagedError(f"{where} is out of range")


def _conform_record(value: Any, record: type, where: str) -> dict[str, Any]:
    _expect(value, dict, where)
    for name in sorted(_REQUIRED.get(record, ())):
        if value.get(name) is None:
            raise _DamagedError(f"{where}.{name} is missing")
    return {
        name: _conform(value.get(name), kind, f"{where}.{name}")
        for name, kind in _fields(record).items()
    }


def _conform(value: Any, kind: Any, where: str) -> Any:
    """Checks a value against a type of the schema. None becomes that type's empty value."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _conform(value, arguments[0], where)
    if typing.is_typeddict(kind):
        return _conform_record({} if value is None else value, kind, where)
    base = str if origin is typing.Literal else origin or kind
    if value is None:
        return base()
    _expect(value, base, where)
    if origin is list:
        return [_conform(item, arguments[0], f"{where}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        return {key: _conform(item, arguments[1], f"{where}.{key}") for key, item in value.items()}
    if origin is typing.Literal and value not in arguments and {*arguments} <= _CLOSED_CHOICES:
        raise _DamagedError(f"{where} should be one of {', '.join(arguments)}")
    return value


def _number(text: str) -> int | float:
    """JSON has one kind of number, and some tools write 200 again as 200.0."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TreeringError(f"cannot read {path}: {error.strerror}") from None
    if not data.strip():
        raise TreeringError(f"{path} is empty. {_REMEDY}")
    try:
        if len(data) <= MAX_FILE_BYTES:
            return json.loads(data, parse_float=_number)
    except json.JSONDecodeError as error:
        if error.doc.lstrip().startswith("{"):
            raise _DamagedError(f"its JSON is cut short or broken at line {error.lineno}") from None
    except (ValueError, RecursionError):
        pass
    return None


def load(path: Path) -> schema.Report:
    """Reads one report, with every field of the schema present."""
    try:
        content = _parse(path)
        if not isinstance(content, dict) or "format" not in content:
            raise TreeringError(
                f"{path} is not a treering report. {_REMEDY} For a trace or a memory snapshot, "
                "use `treering replay`."
            )
        version = content["format"]
        _expect(version, int, "report.format")
        if version > schema.FORMAT:
            raise TreeringError(
                f"{path} has format {version}, from a newer treering, and this one reads format "
                f"{schema.FORMAT}. Upgrade treering to read it."
            )
        if version < 1:
            raise _DamagedError(f"there is no format {version}")
        report = typing.cast(schema.Report, _conform_record(content, schema.Report, "report"))
        columns = (column for column in report["timeline"].values() if isinstance(column, list))
        if len({len(column) for column in columns}) > 1:
            raise _DamagedError("the columns of report.timeline differ in length")
    except _DamagedError as error:
        raise TreeringError(f"{path} is damaged: {error}. {_REMEDY}") from None
    return report


def find(paths: Iterable[Path]) -> list[Path]:
    """Each file once. The name given to --report stands for its ranks' files, if it has none."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(path.glob("*.json")) or files
        elif not path.exists():
            files = job.children_files(path) or files
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())
