"""Climbs from a program toward one on which treering does worse."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from hunt import description
from hunt.description import DRAWS, MOST_EVENTS, MOST_MIB, PARAMETERS, Phase, Program

_MOST_PHASES = 8


def _mutated_phase(rng: random.Random, phase: Phase) -> Phase:
    name = rng.choice((*PARAMETERS[phase.kind], "seed", "mib", "events"))
    if name in DRAWS:
        return replace(phase, **{name: DRAWS[name](rng)})
    scaled = round(getattr(phase, name) * 2 ** rng.uniform(-1, 1))
    value: Any = rng.randrange(1000) if name == "seed" else max(1, scaled)
    return replace(phase, **{name: value})


def _mutated(rng: random.Random, program: Program) -> Program:
    phases = list(program.phases)
    index = rng.randrange(len(phases))
    change = rng.choices(("alter", "add", "drop", "move", "tick"), (14, 2, 2, 1, 1))[0]
    if change == "alter":
        phases[index] = _mutated_phase(rng, phases[index])
    elif change == "add":
        kind, events = description.draw_kind(rng), description.log_uniform(rng, 200, 5000)
        added = description.draw_phase(rng, kind, events, phases[index].mib)
        phases.insert(rng.randint(0, len(phases)), added)
    elif change == "drop":
        del phases[index]
    elif change == "move":
        phases.insert(rng.randrange(len(phases)), phases.pop(index))
    return Program(tuple(phases), program.ticks != (change == "tick"))


def _excess(program: Program) -> float:
    """Over 1 for a program that is larger than any drawn one. Unbounded, a search would only learn
    that a longer program spends more time."""
    phases = program.phases
    return max(
        len(phases) / _MOST_PHASES,
        sum(phase.events for phase in phases) / MOST_EVENTS,
        max(phase.mib for phase in phases) / MOST_MIB,
    )


def mutate(rng: random.Random, program: Program) -> Program:
    """A different program, one change away."""
    while True:
        mutant = _mutated(rng, program)
        if mutant.phases and mutant != program and _excess(mutant) <= max(1, _excess(program)):
            return mutant


def climb(
    program: Program, ratio_of: Callable[[Program], float], rounds: int, seed: int
) -> Iterator[tuple[Program, float]]:
    """Yields the program and then each worse one. It also moves across ties, since many changes
    matter only after another."""
    rng = random.Random(seed)
    worst = ratio_of(program)
    yield program, worst
    for _ in range(rounds):
        mutant = mutate(rng, program)
        ratio = ratio_of(mutant)
        if ratio > worst:
            yield mutant, ratio
        if ratio >= worst:
            program, worst = mutant, ratio
