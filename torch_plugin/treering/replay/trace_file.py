"""Reads treering's own traces: checks the container, and leaves the records to the player."""

import zlib

from treering.replay import format
from treering.replay.history import MAX_TRACE_BYTES, RECORD_TRACE, History, Unreadable, too_long
from treering.replay.source import Source
from treering.units import format_size

_COPY_AGAIN = f"copy the whole file again, or {RECORD_TRACE}"


def recognises(head: bytes) -> bool:
    return head.startswith(format.MAGIC[: max(len(head), 2)])


def _truncated(offset: int) -> Unreadable:
    return Unreadable(f"the trace is truncated, after byte {offset:,}", _COPY_AGAIN)


def _damaged(offset: int) -> Unreadable:
    return Unreadable(f"the trace is damaged, from byte {offset:,}", _COPY_AGAIN)


def read(source: Source) -> History:
    file = source.open("Reading")
    header = file.read(format.HEADER.size)
    if len(header) < format.HEADER.size:
        raise _truncated(len(header))
    _, version, allocator, simulated, finished = format.HEADER.unpack(header)
    if version > format.VERSION:
        raise Unreadable(
            f"the trace has format version {version}, and this treering reads {format.VERSION}",
            f"upgrade treering, or {RECORD_TRACE}",
        )
    if version == 0 or allocator >= len(format.ALLOCATORS):
        raise _damaged(len(format.MAGIC))

    records = bytearray()
    history = History("trace", records, format.ALLOCATORS[allocator], simulated)
    offset = len(header)
    while len(chunk_header := file.read(format.CHUNK_HEADER.size)) == format.CHUNK_HEADER.size:
        size_bytes, checksum = format.CHUNK_HEADER.unpack(chunk_header)
        if size_bytes > format.MAX_CHUNK_BYTES:
            raise _damaged(offset)
        chunk = file.read(size_bytes)
        if len(chunk) < size_bytes:
            break
        if zlib.crc32(chunk) != checksum:
            raise _damaged(offset)
        if not chunk:
            if file.read(1):  # Otherwise a run of zeros would pass for the end.
                raise _damaged(offset)
            return history
        records += chunk
        offset += len(chunk_header) + size_bytes
        if offset > MAX_TRACE_BYTES:
            raise too_long(f"{format_size(MAX_TRACE_BYTES)} for a trace")
    if finished:
        raise _truncated(offset)
    history.notes.append(
        "The trace is unfinished: its job was killed, is still running or filled the disk. "
        "The events that were written out are replayed."
    )
    return history
