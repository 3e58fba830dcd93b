"""Runs each check of a script in a fork of its own: a new device, for one import of PyTorch."""

import json
import os
import sys
import traceback
from pathlib import Path

import torch

MIB, GIB = 1 << 20, 1 << 30


def block(size_bytes, device="cuda"):
    return torch.empty(size_bytes, dtype=torch.uint8, device=device)


def error_of(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        return str(error)
    raise AssertionError(f"{call} raised no {kind.__name__}")


def printed():
    """What this check has written to standard error."""
    return Path(f"{os.getpid()}.log").read_text()


def run(namespace):
    """Prints each check's output if it failed, and otherwise null."""
    failures = {}
    for name in sys.argv[1:]:
        if (child := os.fork()) == 0:
            log = os.open(f"{os.getpid()}.log", os.O_WRONLY | os.O_CREAT)
            os.dup2(log, 2)
            try:
                namespace[name]()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        failures[name] = f"{status}\n{Path(f'{child}.log').read_text()}" if status else None
    print(json.dumps(failures))
