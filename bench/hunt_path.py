"""Importing this lets the benchmarks, which run as scripts, import the package stress/hunt."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "stress"))
