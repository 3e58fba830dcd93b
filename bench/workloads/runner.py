"""The command line that the job files share."""

import argparse
import json
from collections.abc import Callable

import torch

_length = 1.0


def turns(count: int) -> range:
    """A job's main loop, stretched or shortened by --length."""
    return range(max(1, round(count * _length)))


def main(jobs: dict[str, Callable[[], None]]) -> None:
    """Runs the job that is named, and prints PyTorch's peak statistics as a line of JSON."""
    global _length
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=jobs)
    parser.add_argument("--length", type=float, default=1.0, help="run this many times as long")
    arguments = parser.parse_args()
    _length = arguments.length
    jobs[arguments.name]()
    stats = torch.cuda.memory_stats()
    print(json.dumps({kind: stats[f"{kind}_bytes.all.peak"] for kind in ("requested", "reserved")}))
