"""Runs each script in a child forked after PyTorch's import, which costs more than most scripts.

Start it under `treering run --report report.json`. NAME.py leaves NAME.json, NAME.out and NAME.err.
NAME.py:WORD passes an argument, and is named NAME-WORD. +MODULE imports a module for all that
follow. The last line printed is each script's exit status.
"""

import importlib
import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401  (every optimizer imports it)


def run(name, words):
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(name + suffix, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = words
    # As a script's variables do, they last until the exit, under their own names.
    globals().update(runpy.run_path(words[0], run_name="__main__"))


def main(arguments):
    statuses = {}
    for argument in arguments:
        if argument.startswith("+"):
            importlib.import_module(argument[1:])
            continue
        words = argument.split(":")
        name = "-".join([Path(words[0]).stem, *words[1:]])
        child = multiprocessing.get_context("fork").Process(target=run, args=(name, words))
        child.start()
        child.join()
        statuses[name] = child.exitcode
        report = Path(f"report.pid{child.pid}.json")
        if report.exists():
            report.rename(f"{name}.json")
    print(json.dumps(statuses))


if __name__ == "__main__":
    main(sys.argv[1:])
