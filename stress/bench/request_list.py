"""Flattens a recording into the array of requests that the speed benchmarks loop over."""

import struct
from collections.abc import Iterator
from pathlib import Path

from treering.replay import format, readers

_REQUEST = struct.Struct("<IIQ")  # bench_request, in request_list.h
_WITH_VALUE = (format.STREAM, format.ALLOC, format.RESERVED, format.REFUSED)
MAX_ALLOCATIONS = 200_000


def _varints(data: bytes | bytearray) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0


def write(recording: Path, destination: Path) -> None:
    """Takes the first MAX_ALLOCATIONS, and then frees what is live, so that passes can repeat."""
    numbers = _varints(readers.read_path(recording).records)
    requests = bytearray()
    live: dict[int, int] = {}
    stream = allocations = 0
    for head in numbers:
        subject, operation = divmod(head, 1 << format.OPERATION_BITS)
        value = next(numbers) if operation in _WITH_VALUE else 0
        if operation == format.STREAM:
            stream = subject
        elif operation == format.ALLOC and value:
            live[subject] = stream
            requests += _REQUEST.pack(subject, stream, value)
            allocations += 1
            if allocations == MAX_ALLOCATIONS:
                break
        elif operation in (format.FREE, format.DEFER) and subject in live:
            requests += _REQUEST.pack(subject, live.pop(subject), 0)
    for slot, stream in live.items():
        requests += _REQUEST.pack(slot, stream, 0)
    destination.write_bytes(requests)
