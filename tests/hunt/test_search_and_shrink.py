"""Searching and shrinking, against made-up judges whose answers are known."""

import random
from itertools import pairwise

from hunt import search, shrink
from hunt.description import MOST_EVENTS, MOST_MIB, Phase, Program, draw_program
from hunt.generator import records_of


def test_mutants_differ_stay_within_bounds_and_can_be_generated():
    rng, program = random.Random(0), Program((Phase("train"),))
    for number in range(2000):
        parent, program = program, search.mutate(rng, program)
        assert program != parent
        assert sum(phase.events for phase in program.phases) <= MOST_EVENTS
        assert max(phase.mib for phase in program.phases) <= MOST_MIB
        assert number % 50 or records_of(program)


def test_a_search_climbs_and_repeats():
    def longest_history(program):
        return max(phase.history for phase in program.phases)

    found = list(search.climb(Program((Phase("infer"),)), longest_history, 1500, seed=1))
    ratios = [ratio for _, ratio in found]
    assert ratios[0] == 0 and ratios[-1] > 500 and all(a < b for a, b in pairwise(ratios))
    assert longest_history(found[-1][0]) == ratios[-1]
    assert found == list(search.climb(Program((Phase("infer"),)), longest_history, 1500, seed=1))


def test_shrinking_leaves_only_what_the_loss_needs():
    culprit = Phase("serve", 7, 9000, 512, width=40, sizes="wide", history=800, trim_every=3)
    program = Program((*draw_program(1).phases, culprit, *draw_program(5).phases), ticks=False)

    def loses(candidate):
        return any(
            p.history >= 100 and p.sizes == "wide" and p.mib == 512 for p in candidate.phases
        )

    expected = Phase("serve", mib=512, sizes="wide", history=100)
    assert shrink.shrink(program, loses) == Program((expected,))


def test_shrinking_keeps_two_phases_that_lose_only_together():
    def loses(candidate):
        return {"graphs", "train"} <= {phase.kind for phase in candidate.phases}

    small = shrink.shrink(draw_program(1), loses)
    assert [phase.kind for phase in small.phases] == ["graphs", "train"]
