"""A program's files: its description as JSON, and its records as a trace."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from hunt import description
from hunt.description import Program
from treering.base.errors import TreeringError
from treering.replay import format
from treering.replay.history import History


@dataclass(frozen=True)
class Case:
    program: Program
    note: str = ""
    allowed: dict[str, float] = field(default_factory=dict)
    """For a loss that is known and accepted, the ratio that stands in for the promise's."""


def read_case(path: Path) -> Case:
    try:
        data = json.loads(path.read_text())
        return Case(description.from_data(data), data.get("note", ""), data.get("allowed", {}))
    except (ValueError, KeyError, TypeError) as error:
        raise TreeringError(f"{path} does not describe a program: {error!r}") from None


def write_case(case: Case, path: Path) -> None:
    """With a line for each phase."""
    data = description.to_data(case.program)
    phases = ",\n".join(f"  {json.dumps(phase)}" for phase in data.pop("phases"))
    fields = {"note": case.note, "allowed": case.allowed, **data}
    head = "".join(f' "{name}": {json.dumps(value)},\n' for name, value in fields.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{\n{head} "phases": [\n{phases}\n ]\n}}\n')


def write_trace(history: History, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(format.HEADER.pack(format.MAGIC, format.VERSION, 0, True, True))
        pending = bytearray()
        for operation, subject, value in format.decode(history.records):
            if len(pending) > format.MAX_CHUNK_BYTES // 2:
                file.write(format.chunk(bytes(pending)))
                pending.clear()
            has_value = operation in format.WITH_VALUE
            pending += format.record(operation, subject, value if has_value else None)
        file.write(format.chunk(bytes(pending)) + format.chunk(b""))
