"""Reduces a losing program to what it needs in order to lose."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from hunt import description
from hunt.description import Phase, Program

# Fewer bytes make a program no simpler, and at a few pages it would lose for another reason.
_KEPT = ("kind", "mib")
_HALVED = ("events", "width", "history", "streams")


def _simpler_phases(phase: Phase) -> Iterator[Phase]:
    fields = description.differences(phase)
    plainest = Phase(phase.kind)
    for name, value in fields.items():
        is_count = name in _HALVED
        if name not in _KEPT and not (is_count and value < getattr(plainest, name)):
            yield Phase(**{other: each for other, each in fields.items() if other != name})
        if is_count and value // 2 > getattr(plainest, name):
            yield Phase(**(fields | {name: value // 2}))


def _simpler(program: Program) -> Iterator[Program]:
    """The boldest first."""
    phases = program.phases
    for index in range(len(phases) if len(phases) > 1 else 0):
        yield replace(program, phases=phases[:index] + phases[index + 1 :])
    for index, phase in enumerate(phases):
        for simpler in _simpler_phases(phase):
            yield replace(program, phases=(*phases[:index], simpler, *phases[index + 1 :]))
    if not program.ticks:
        yield replace(program, ticks=True)


def shrink(program: Program, still_loses: Callable[[Program], bool]) -> Program:
    """Until no single simplification still loses."""
    # Going on from the last success saves trying again, at once, all that has just failed.
    start = 0
    while True:
        candidates = list(enumerate(_simpler(program)))
        in_turn = candidates[start:] + candidates[:start]
        found = next((each for each in in_turn if still_loses(each[1])), None)
        if found is None:
            return program
        start, program = found
