"""Numbers the modules that a job calls, so that one made anew in each turn counts as the same.

Layers that are called one by one from one place are different things, and make no turn.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import NamedTuple

_MOST_REMEMBERED = 4096


class _Subject(NamedTuple):
    module: weakref.ref[object]
    number: int


class Subjects:
    def __init__(self, parameters_made: Callable[[], int]) -> None:
        self._parameters_made = parameters_made
        self._numbers = itertools.count(1)
        self._by_id: dict[int, _Subject] = {}
        self._last_new: dict[int, tuple[_Subject, int]] = {}
        """For each position, its last new module and the parameters made until then."""

    def number(self, module: object, position: int) -> int:
        known = self._by_id.get(id(module))
        if known is not None and known.module() is module:
            return known.number
        if len(self._by_id) >= _MOST_REMEMBERED:
            self._by_id.clear()
            self._last_new.clear()
        made = self._parameters_made()
        last, made_before = self._last_new.get(position, (None, made))
        replaces_last = last is not None and (made != made_before or last.module() is None)
        subject = _Subject(
            weakref.ref(module), last.number if last and replaces_last else next(self._numbers)
        )
        self._by_id[id(module)], self._last_new[position] = subject, (subject, made)
        return subject.number
