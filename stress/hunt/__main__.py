"""Lets `python stress/hunt` find its own package."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from hunt.command import main

    sys.exit(main())
