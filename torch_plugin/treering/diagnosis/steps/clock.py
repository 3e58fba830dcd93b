"""Counts a stretch's generations, from PyTorch's signals or from manual steps."""

import sys
import threading
from collections.abc import Callable

from treering.diagnosis.introspect import modules, objects
from treering.diagnosis.steps import call_sites
from treering.diagnosis.steps.step_detector import CallSite, Signal, StepDetector
from treering.plugin.torch_private import loaders

_MOST_CALL_SITES = 4096


class Clock:
    """Calls `on_tick` with whether the turn that ends ran a backward pass.

    Calls `on_restart` when everything so far turns out to have been set-up.
    """

    def __init__(self, on_tick: Callable[[bool], None], on_restart: Callable[[], None]) -> None:
        self.generation = 0
        self.sources: dict[str, None] = {}
        self.cuda_has_started = False
        self._on_tick, self._on_restart = on_tick, on_restart
        self._detector: StepDetector | None = StepDetector()  # None once the job ticks by hand
        self._call_sites: dict[int, CallSite | None] = {}
        self._has_trained = False

    def reset(self) -> None:
        self._detector = StepDetector()
        self._restart()

    def step(self) -> None:
        if self._detector is not None:
            self._detector = None
            self._restart()
        self._tick("manual")

    def observe(
        self, signal: Signal, position: int, subject: object, error: BaseException | None
    ) -> bool:
        """False if the signal came from a compiler's tracing, rather than from the job."""
        if position not in self._call_sites:
            if len(self._call_sites) >= _MOST_CALL_SITES:
                self._call_sites.clear()
            self._call_sites[position] = call_sites.call_site_of(sys._getframe())
        call_site, detector = self._call_sites[position], self._detector
        if call_site is None:
            return False
        thread = threading.get_ident()
        if detector and detector.listens_to(thread, thread == threading.main_thread().ident):
            if error is None:
                self._advance(detector, signal, call_site, subject)
            elif signal is Signal.BATCH and type(error) is StopIteration:
                detector.loader_ended(call_site)
        self._has_trained |= signal in (Signal.BACKWARD, Signal.OPTIMIZER)
        return True

    def _advance(
        self, detector: StepDetector, signal: Signal, call_site: CallSite, subject: object
    ) -> None:
        if signal is Signal.BATCH:  # A loader has a new iterator in each epoch, but one sampler.
            subject = objects.instance_dict(subject).get(loaders.SAMPLER)
        elif signal is Signal.MODULE and not modules.is_module(subject):
            subject = None  # A compiled function's first argument, which may be new in each call.
        decision = detector.observe(signal, call_site, id(subject))
        if decision.restart:
            self._restart()
        # Until CUDA starts there is nothing to count, however many turns a loop makes.
        if self.cuda_has_started or self.generation == 0:
            for _ in range(decision.ticks):
                self._tick(signal.name.lower())

    def _restart(self) -> None:
        self.generation, self.sources, self._has_trained = 0, {}, False
        self._on_restart()

    def _tick(self, source: str) -> None:
        trained, self._has_trained = self._has_trained, False
        self.generation += 1
        self.sources[source] = None
        self._on_tick(trained)
