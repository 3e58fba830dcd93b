"""Counts a stretch's generations: from manual steps, PyTorch's signals, or else allocations."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from treering.diagnosis.introspect import modules, objects
from treering.diagnosis.steps import call_sites
from treering.diagnosis.steps.call_sites import AllocationSite
from treering.diagnosis.steps.loop_detector import (
    LONG_TURNS,
    MOST_SET_UP_TURNS,
    LoopDetector,
    Repeat,
)
from treering.diagnosis.steps.pace import Pace
from treering.diagnosis.steps.step_detector import CallSite, Decision, Loops, Signal, StepDetector
from treering.diagnosis.steps.subjects import Subjects
from treering.plugin.shim import Shim
from treering.plugin.torch_private import loaders

ALLOCATION = "allocation"

_MOST_CALL_SITES = 4096
_SIGNALS_BEFORE_HUSH = 8
# A loop of allocations that is no longer than this was set-up for a loop that signals.
_MOST_PREPARING_TURNS = 128
_MOST_LAYERS = 128
_WARM_UP_CALLS = 3
_BACKOFF = 8
_HEARINGS_BEFORE_STALL = 8
_SAMPLES_PER_DOUBLING = 16
_TRAINING = (Signal.BACKWARD, Signal.OPTIMIZER)


class Tick(NamedTuple):
    """The end of one generation, or of several that were heard of together."""

    generations: int = 1
    trained: bool = False
    """Whether it ran a backward pass."""
    loops: Loops = ()
    is_from_allocations: bool = False
    may_be_set_up: bool = False
    """Whether a later loop could still show that it was no step."""


class Listener(Protocol):
    def on_tick(self, tick: Tick) -> None: ...

    def on_restart(self, kept: Sequence[int]) -> None:
        """Counting starts again. Its first generations end where those that are `kept` did."""

    def on_stall(self, *, may_search: bool) -> None:
        """The job is repeating something, and yet no step is ending."""

    def count_frees(self) -> int: ...


class Allocations(NamedTuple):
    """As csrc/diagnosis/repeats.h reports them."""

    position: int
    site: int
    number: int
    thread: int
    stack: Sequence[tuple[int, int]]


def _main_thread() -> int | None:
    return threading.main_thread().ident


class Clock:
    """`generation` counts the steps that have begun."""

    def __init__(self, listener: Listener) -> None:
        self.cuda_has_started = False
        self._listener = listener
        self._shim: Shim | None = None
        self._call_sites: dict[int, CallSite | None] = {}
        self._led: dict[int, int] = {}
        """For each position, the id of its last subject that was listened to."""
        self._subjects = Subjects(lambda: self._shim.parameters_made() if self._shim else 0)
        self._start()

    def _start(self) -> None:
        self._is_manual = False
        self._steps, self._turns = StepDetector(), LoopDetector()
        self._allocation_sites: dict[int, AllocationSite] = {}
        self._signalling_loops: set[Loops] = set()
        self._paces: dict[int, Pace] = defaultdict(Pace)
        self._repeats_in_step: dict[int, tuple[int, int]] = {}
        """For each position, a generation and its allocations in that."""
        self._hearings_in_step: Counter[int] = Counter()
        """By site, which stays the same where a function calls itself."""
        self._leader: int | None = None
        self._training_thread: int | None = None
        self._signals = self._signals_at_tick = self._most_signals_in_a_step = 0
        self._forget_ticks()

    def _forget_ticks(self) -> None:
        self.generation, self._has_trained = 0, False
        self.sources: dict[str, None] = {}
        self._turns.forget()

    def use(self, shim: Shim) -> None:
        self._shim = shim

    def reset(self) -> None:
        self._start()
        self._hush(False)
        self._listener.on_restart(())

    @property
    def unheard_generations(self) -> int:
        """The last turns of a fast loop."""
        if self._leader is None or self._shim is None:
            return 0
        return self._turns.turns_in(self._leader, self._shim.unheard_repeats(self._leader))

    def may_read_the_job(self) -> bool:
        """Gradients and saved tensors are freed without the GIL, so only their thread may."""
        return self._is_idle_but_for(threading.get_ident())

    def _is_idle_but_for(self, thread: int) -> bool:
        trainer = self._training_thread
        return trainer in (None, thread) or all(t.ident != trainer for t in threading.enumerate())

    def step(self) -> None:
        if not self._is_manual:
            self._is_manual = True
            self._hush(True)
            self._restart()
        self._tick("manual", 1, ())

    def observe(
        self, signal: Signal, position: int, subject: object, error: BaseException | None
    ) -> bool:
        """False if the signal came from a compiler's tracing, rather than from the job."""
        if position not in self._call_sites:
            if len(self._call_sites) >= _MOST_CALL_SITES:
                self._call_sites.clear()
                self._led.clear()
            self._call_sites[position] = call_sites.call_site_of(sys._getframe())
        call_site = self._call_sites[position]
        if call_site is None:
            return False
        thread = threading.get_ident()
        is_heard = not self._is_manual and not self._turns.counts(call_site.loops)
        # The workers of a pool call the same module from the same place, and each call is a turn.
        is_peer = signal is Signal.MODULE and self._led.get(position) == id(subject)
        if is_heard and (is_peer or self._steps.listens_to(thread, thread == _main_thread())):
            self._led[position] = id(subject)
            if error is None:
                self._advance(signal, call_site, subject)
            elif signal is Signal.BATCH and type(error) is StopIteration:
                self._steps.loader_ended(call_site)
        if signal in _TRAINING:
            self._has_trained, self._training_thread = True, thread
        return True

    def _advance(self, signal: Signal, call_site: CallSite, subject: object) -> None:
        if signal is Signal.BATCH:  # A loader has a new iterator in each epoch, but one sampler.
            number = id(objects.instance_dict(subject).get(loaders.SAMPLER))
        elif signal is not Signal.MODULE:
            number = id(subject)
        elif modules.is_module(subject):
            number = self._subjects.number(subject, call_site.position)
        else:
            number = 0  # A compiled function's first argument, which may be new in each call.
        self._signals += 1
        if self._signals == _SIGNALS_BEFORE_HUSH:
            self._hush(True)
        if call_site.loops:
            self._signalling_loops.add(call_site.loops[:1])
        if ALLOCATION in self.sources and self._was_set_up(signal, call_site):
            signalled = self.generation - self._turns.ticks
            self._restart()
            self._apply(Decision(signalled), signal.name.lower(), ())
        decision = self._steps.observe(signal, call_site, number)
        if decision.ticks:
            if self._signals > _WARM_UP_CALLS:  # If in no loop, something else keeps calling it.
                self._signalling_loops.add(call_site.loops[:1])
            self._apply(decision, signal.name.lower(), call_site.loops)
        elif (
            self._signals - self._signals_at_tick > 2 * self._most_signals_in_a_step + _MOST_LAYERS
        ):
            self._listener.on_stall(may_search=True)

    def _was_set_up(self, signal: Signal, call_site: CallSite) -> bool:
        """Whether the loops that only allocated were preparing for the one that signals."""
        most_turns = _MOST_PREPARING_TURNS if call_site.loops else LONG_TURNS
        turns = self._turns
        return signal in _TRAINING or turns.ticks <= most_turns or turns.was_loading()

    def observe_allocations(self, heard: Allocations) -> tuple[int, bool]:
        """Returns how many more to wait for, and whether growth should end the wait."""
        assert self._shim is not None
        position = heard.position
        if position not in self._allocation_sites:
            self._allocation_sites[position] = call_sites.allocation_site_of(
                self._shim, heard.site, heard.thread, heard.stack
            )
        site, generation = self._allocation_sites[position], self.generation
        if self._turns.was_loading(site.loops):
            self._restart()
        step, earlier = self._repeats_in_step.get(position, (None, 0))
        in_step = heard.number + (earlier if step == generation else 0)
        wait, watches_growth = _BACKOFF * (earlier + heard.number) if earlier else 1, False
        is_main = heard.thread == _main_thread()
        if site.marks_turns and self._may_count(site.loops, is_main):
            wait, watches_growth = self._count_turns(heard, site.loops, is_main)
        self._hearings_in_step[heard.site] += 1
        is_recursing = self._hearings_in_step[heard.site] > _HEARINGS_BEFORE_STALL
        if site.repeats and (is_recursing or step == generation == self.generation):
            self._listener.on_stall(may_search=self._is_idle_but_for(heard.thread))
            wait = min(wait, max(1, in_step // _SAMPLES_PER_DOUBLING))
        self._repeats_in_step[position] = self.generation, in_step
        return wait, watches_growth

    def _may_count(self, loops: Loops, is_main: bool) -> bool:
        if self._turns.counts(loops):
            return True
        if self._is_manual or self._training_thread or loops[:1] in self._signalling_loops:
            return False
        return not self._signalling_loops or (is_main and bool(loops))

    def _count_turns(self, heard: Allocations, loops: Loops, is_main: bool) -> tuple[int, bool]:
        turns, position = self._turns, heard.position
        repeat = Repeat(position, loops, heard.number, is_main, self._listener.count_frees())
        # After steps that were signalled, a loop has to outnumber them to be the main one.
        signalled = self.generation - turns.ticks
        least_turns = max(LONG_TURNS, signalled + 1) if self._signalling_loops else 2
        decision = turns.observe(repeat, self.generation, least_turns)
        if decision.ticks:
            self._apply(decision, ALLOCATION, loops)
            self._leader = position
        if not turns.leads(repeat):
            return turns.wait_for(position, None), False
        pace = self._paces[position]
        return turns.wait_for(position, pace.stride(turns.turns(position))), pace.watches_growth

    def _apply(self, decision: Decision, source: str, loops: Loops) -> None:
        if decision.restart:
            self._restart()
        # Until CUDA starts there is nothing to count, however many turns a loop makes.
        if decision.ticks and (self.cuda_has_started or self.generation == 0):
            self._tick(source, decision.ticks, loops)
        if decision.kept:
            self.generation, self.sources = len(decision.kept), {source: None}
            self._listener.on_restart(decision.kept)

    def _restart(self) -> None:
        self._forget_ticks()
        self._leader = None
        self._listener.on_restart(())

    def _tick(self, source: str, generations: int, loops: Loops) -> None:
        trained, self._has_trained = self._has_trained, False
        signals, self._signals_at_tick = self._signals - self._signals_at_tick, self._signals
        self._most_signals_in_a_step = max(self._most_signals_in_a_step, signals)
        self._hearings_in_step.clear()
        self.generation += generations
        self.sources[source] = None
        is_from_allocations = source == ALLOCATION
        may_be_set_up = is_from_allocations and self.generation <= MOST_SET_UP_TURNS
        self._listener.on_tick(
            Tick(generations, trained, loops, is_from_allocations, may_be_set_up)
        )

    def _hush(self, is_hushed: bool) -> None:
        if self._shim is not None:
            self._shim.hush_repeats(is_hushed)
