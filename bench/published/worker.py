"""Runs rows that share a module and a device, each in a fork that prints a line of JSON."""

import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable

import torch
import torch._dynamo  # Or the optimizer of each row would import it again.
from rows import ROWS, Row


def measure(job: Callable[..., None], row: Row) -> dict[str, object]:
    if row.ranks:
        torch.cuda.set_device(0)
    job(**row.arguments)
    stats = torch.cuda.memory_stats()
    return {
        # With the blocks that wait for a stream, as torchtune counts. No other row has any.
        "allocated": stats["active_bytes.all.peak"],
        "reserved": stats["reserved_bytes.all.peak"],
        "cpu_seconds": round(time.process_time(), 1),
        "pytorch": torch.__version__,
    }


def main(keys: list[str]) -> None:
    for row in (row for row in ROWS if row.key in keys):
        module, _, function = row.job.partition(".")
        job = getattr(importlib.import_module(f"jobs.{module}"), function)
        if os.fork() == 0:
            try:
                print(json.dumps({"row": row.key, **measure(job, row)}), flush=True)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.wait()
    os._exit(0)  # This process used no device, and has nothing to report.


main(sys.argv[1:])
