"""Turns a program's description into trace records."""

from hunt.description import Program
from hunt.kinds import KINDS
from hunt.phase import Run
from hunt.script import Script
from treering.replay.history import History


def records_of(program: Program) -> bytes:
    script = Script()
    for phase in program.phases:
        run = Run(phase, script, program.ticks)
        run.finish(KINDS[phase.kind](run))
    return bytes(script.records)


def history_of(records: bytes) -> History:
    return History("trace", (records,), len(records))
