"""`make demo`: runs train.py on the GPU if there is one, and otherwise on the simulator."""

import shlex
import sys

from treering import TreeringError, cli
from treering.base import machine

arguments = ["run", "--report", "build/demo.json", "examples/train.py"]
try:
    machine.require_gpu()
    print("\nTraining on this machine's GPU.")
except TreeringError:
    arguments.insert(1, "--simulate=24GiB")
    print("\nThere is no usable GPU here, so this trains on the simulator.")
print(f"$ treering {shlex.join(arguments)}\n", flush=True)
sys.exit(cli.main(arguments))
