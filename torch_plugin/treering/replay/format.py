"""The trace format's constants. Mirrors trace/format.h; docs/replay.md specifies it."""

import struct

MAGIC = b"\x89TRRING\n"
VERSION = 1
HEADER = struct.Struct("<8sHB??3x")  # magic, version, allocator, simulated, finished
CHUNK_HEADER = struct.Struct("<II")  # length, CRC-32
MAX_CHUNK_BYTES = 1 << 16
ALLOCATORS = ("treering", "native", "expandable")

OPERATION_BITS = 4
STREAM, POOL, ALLOC, FREE, USE, DEFER, DONE, IDLE, TICK, TRIM, RESERVED, REFUSED, SYNC = range(13)

MAX_SLOTS = 1 << 24
MAX_STREAMS = 1 << 16
