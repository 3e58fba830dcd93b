"""The socket on which a running job answers: one byte asks, and a line of JSON comes back."""

import os
import socket
import struct
from typing import NamedTuple

BRIEF, FULL = b"b", b"f"
_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    """The other end, as the kernel knows it."""

    pid: int
    user: int
    group: int


def address(pid: int) -> str:
    """Abstract, so that a killed job leaves no file. Containers can share it but not pids."""
    return f"\0treering-top-{os.stat('/proc/self/ns/pid').st_ino}-{pid}"


def peer(connection: socket.socket) -> Peer:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(packed))
