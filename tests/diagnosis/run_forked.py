"""Runs each script in a child forked after PyTorch's import, which costs more than most scripts.

Start it under `treering run --report report.json`. NAME.py leaves NAME.json, NAME.out and NAME.err.
The last line printed is each script's exit status.
"""

import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401  (every optimizer imports it)

kept_until_exit = []


def run(script):
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(script.stem + suffix, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = [str(script)]
    kept_until_exit.append(runpy.run_path(str(script), run_name="__main__"))


def main(scripts):
    statuses = {}
    for script in map(Path, scripts):
        child = multiprocessing.get_context("fork").Process(target=run, args=(script,))
        child.start()
        child.join()
        statuses[script.stem] = child.exitcode
        report = Path(f"report.pid{child.pid}.json")
        if report.exists():
            report.rename(f"{script.stem}.json")
    print(json.dumps(statuses))


if __name__ == "__main__":
    main(sys.argv[1:])
