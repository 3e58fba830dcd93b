"""Writes to standard error."""

import json
import sys
from typing import Any

from treering.render.text import printable


def print_notice(text: str) -> None:
    """Prints a message during the run."""
    print(f"treering: {printable(text, multiline=True)}", file=sys.stderr, flush=True)


def print_report(report: Any) -> None:
    """Prints a report."""
    print_notice(json.dumps({key: report[key] for key in ("verdict", "simulated", "findings")}))
