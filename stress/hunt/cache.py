"""Keeps records and baselines on disk. Neither depends on treering's heap, so they outlive a change
to it. Each file is named after all that it does depend on."""

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hunt import baseline, generator
from hunt.baseline import Play, Roomy, Tight
from hunt.description import Program
from treering.replay.history import History

_HERE = Path(__file__).resolve().parent
ROOT = _HERE.parents[1]
_GENERATOR = ("generator", "kinds", "layers", "phase", "script", "sizes")
_PLAYER = (
    "trace/blocks.c",
    "trace/pace.[ch]",
    "trace/player.c",
    "trace/streams.c",
    "simulator/*/*.c",
)


def _digest(parts: Iterable[bytes | bytearray]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:20]


@functools.cache
def _generator_version() -> str:
    return _digest((_HERE / f"{name}.py").read_bytes() for name in _GENERATOR)


@functools.cache
def _peers_version() -> str:
    sources = [path for pattern in _PLAYER for path in sorted(ROOT.glob(pattern))]
    backend = baseline.installed_peers()["native"].backend
    return _digest(
        [backend.name.encode(), *map(Path.read_bytes, [_HERE / "baseline.py", *sources])]
    )


class Cache:
    def __init__(self, directory: Path | None) -> None:
        """With no directory, nothing is kept."""
        self._directory = directory

    def history(self, program: Program) -> History:
        name = f"records-{_generator_version()}/{_digest([repr(program).encode()])}"
        return generator.history_of(self._kept(name, lambda: generator.records_of(program)))

    def roomy(self, history: History) -> Roomy:
        kept = self._figures(history, "roomy", lambda: baseline.roomy(history))
        return Roomy(kept["capacity_bytes"], Play(**kept["native"]), Play(**kept["expandable"]))

    def tight(self, history: History, roomy: Roomy) -> Tight:
        kept = self._figures(history, "tight", lambda: baseline.tight(history, roomy))
        return Tight(kept["capacity_bytes"], Play(**kept["expandable"]))

    def _figures(self, history: History, device: str, measure: Callable[[], Roomy | Tight]) -> Any:
        seed = os.environ.get("TREERING_SIM_SEED") or "0"
        name = f"peers-{_peers_version()}/{_digest(history.records)}-{seed}-{device}.json"
        return json.loads(self._kept(name, lambda: json.dumps(asdict(measure())).encode()))

    def _kept(self, name: str, make: Callable[[], bytes]) -> bytes:
        if self._directory is None:
            return make()
        path = self._directory / name
        if not path.exists():
            content = make()
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
                partial.write(content)
            os.replace(partial.name, path)
        return path.read_bytes()
