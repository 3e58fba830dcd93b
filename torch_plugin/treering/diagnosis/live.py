"""Answers `treering top` from a thread of its own, so that an idle or stuck job answers too."""

import _thread
import contextlib
import ctypes
import json
import os
import socket
from collections.abc import Callable

from treering.base import job_socket
from treering.reports import schema

_PATIENCE_SECONDS = 5  # with a client that neither asks nor reads
_CAPTURE_MODE_RELAXED = 2


def serve(report: Callable[[bool], schema.Report]) -> None:
    """`report` is told whether a full one is wanted. Raises OSError if there can be no socket."""
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(None)  # whatever default the script has set
    try:
        listener.bind(job_socket.address(os.getpid()))
        listener.listen()
    except OSError:
        listener.close()
        raise
    os.register_at_fork(after_in_child=listener.close)
    # Not through threading, where a script that joins all its threads would find this one.
    _thread.start_new_thread(_answer_all, (listener, report))


def _answer_all(listener: socket.socket, report: Callable[[bool], schema.Report]) -> None:
    with contextlib.suppress(OSError):  # The script may close every descriptor.
        while True:
            client, _ = listener.accept()
            with client, contextlib.suppress(OSError):
                _answer(client, report)


def _answer(client: socket.socket, report: Callable[[bool], schema.Report]) -> None:
    if job_socket.peer(client).user != os.geteuid():
        return
    client.settimeout(_PATIENCE_SECONDS)
    if question := client.recv(1):
        # Asking the driver for its free memory must not spoil another thread's capture.
        mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
        ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        answer = json.dumps(report(question == job_socket.FULL)) + "\n"
        client.sendall(answer.encode("ascii"), socket.MSG_NOSIGNAL)
