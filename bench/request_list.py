"""Flattens a recording into the array of requests that the speed benchmarks loop over."""

import struct
from pathlib import Path

from treering.replay import format, readers

_REQUEST = struct.Struct("<IIQ")  # bench_request, in request_list.h
MAX_ALLOCATIONS = 200_000


def write(recording: Path, destination: Path) -> None:
    """Takes the first MAX_ALLOCATIONS, and then frees what is live, so that passes can repeat."""
    requests = bytearray()
    live: dict[int, int] = {}
    stream = allocations = 0
    for operation, subject, value in format.decode(readers.read_path(recording).records):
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
