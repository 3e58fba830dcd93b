"""Keeps the driver open, with no context, until its standard input closes.

Without persistence mode the driver shuts the GPU down when its last client leaves, and each of the
check's many processes would wait seconds for it to start again.
"""

import sys

from treering.base import machine

if __name__ == "__main__":
    machine.load_driver()
    sys.stdin.read()
