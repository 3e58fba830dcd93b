"""Diagnosis in one process: ties the clock, the review and the report file to the running job."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from treering import simulation
from treering.base import settings
from treering.diagnosis.collect import tensor_values
from treering.diagnosis.collect.memory_source import MemorySource, open_source
from treering.diagnosis.cutoff import Cutoff
from treering.diagnosis.failures import Failures
from treering.diagnosis.introspect import code_owner, objects
from treering.diagnosis.peak.composition import Composition
from treering.diagnosis.review import reporting, spills, workers
from treering.diagnosis.review.conclusions import Review
from treering.diagnosis.review.history import History
from treering.diagnosis.sigterm import SigtermHandler
from treering.diagnosis.steps import taps
from treering.diagnosis.steps.clock import Clock
from treering.diagnosis.steps.step_detector import Signal
from treering.plugin.shim import Shim
from treering.plugin.torch_private import compiler
from treering.reports import schema
from treering.reports.writing import SaveSchedule, write_own

if TYPE_CHECKING:
    from treering.plugin import Backend

_VALUES = "Following tensor values"
_COUNTING = "Counting steps"
_JUDGING = "Judging growth"
_SPILLS = "Following spills"
_MEASURING = "Measuring the model"
_NO_SHIM = (
    "Without treering's compiled shim there are no steps, lines or holders, so growth is not "
    "judged. Run `treering doctor` for the remedy."
)


class Session:
    """Everything here runs on the job's own threads, one at a time."""

    def __init__(
        self, warn: Callable[[schema.Finding, bool], None], on_worker_start: Callable[[], None]
    ) -> None:
        self._warn, self._on_worker_start = warn, on_worker_start
        self._lock = threading.RLock()  # guards all below
        self._is_busy = False
        self._after_busy: Callable[[], None] | None = None
        self._is_silent = False
        self._failures = Failures()
        self._clock = Clock(self._on_tick, self._begin_review)
        self._schedule = SaveSchedule()
        self._workers = workers.WorkerWatch(self._on_worker_start)
        self._composition = Composition()
        self._cutoff = Cutoff(self.report, self.stay_silent)
        self._shim: Shim | None = None
        self._backend: Backend | None = None
        self._source: MemorySource | None = None
        self._review: Review | None = None
        self._spills: spills.SpillWatch | None = None
        self._sigterm: SigtermHandler | None = None
        if simulation.active():
            with self._failures.guard(_VALUES):
                tensor_values.start()

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            was_busy, self._is_busy = self._is_busy, True
            try:
                yield
            finally:
                self._is_busy = was_busy
                if not was_busy and self._after_busy is not None:
                    deferred, self._after_busy = self._after_busy, None
                    deferred()

    def listen(self, shim: Shim | None) -> None:
        if shim is not None and self._shim is None and not self._is_silent:
            self._shim = shim
            with self._failures.guard(_COUNTING):
                shim.start_recording_sites(code_owner.rules())
                taps.install(shim, self._on_signal)

    def attach(self, backend: Backend) -> None:
        workers.note_cuda_start()
        if self._is_silent:
            return
        with self._exclusive(), self._failures.guard("Following the allocator"):
            self._backend, self._clock.cuda_has_started = backend, True
            self._source = open_source(backend)
            self._begin_review()
            if settings.current().spill and backend.mode == "treering" and self._shim is not None:
                self._spills = spills.SpillWatch(self._shim, self._warn)
                compiler.hide(Session._on_spill)
                self._shim.set_spill_listener(self._on_spill)
            if self._sigterm is None and settings.current().report is not None:
                self._sigterm = SigtermHandler(self._save_on_sigterm)
                self._sigterm.install(backend.shim)

    def _begin_review(self) -> None:
        self._schedule = SaveSchedule()
        if self._source is not None and self._shim is not None:
            self._review = Review(History(self._source, self._shim, self._failures), self._warn)
            for _ in range(self._clock.generation):  # those before CUDA started
                self._review.history.tick(trained=False)

    def _on_signal(
        self, number: int, position: int, subject: Any, error: BaseException | None
    ) -> None:
        assert self._shim is not None
        signal = Signal(number)
        with self._lock:
            if self._is_busy:  # A finalizer or a signal handler has interrupted diagnosis.
                return
            with self._exclusive():
                if signal is Signal.ERROR:
                    with self._failures.guard("Explaining why memory ran out"):
                        self._explain(subject)
                elif signal is Signal.COMPILE:
                    with self._failures.guard(_COUNTING):
                        taps.tap_compiled(self._shim, subject, sys._getframe(1))
                else:
                    self._count(signal, position, subject, error)

    def _count(
        self, signal: Signal, position: int, subject: Any, error: BaseException | None
    ) -> None:
        with self._failures.guard(_COUNTING):
            if not self._clock.observe(signal, position, subject, error):
                return
        if signal is Signal.OPTIMIZER:
            self._cutoff.note_optimizer_step(subject)
        if signal is Signal.OPTIMIZER or objects.is_a(subject, torch.nn.Module):
            with self._failures.guard(_MEASURING):
                self._composition.note(subject, signal is Signal.OPTIMIZER)

    def step(self) -> None:
        with self._exclusive(), self._failures.guard(_COUNTING):
            self._clock.step()

    def reset(self) -> None:
        with self._exclusive():
            if self._source is not None:
                self._source.restart_peaks()
            if self._spills is not None:
                self._spills.forget()
            self._composition = Composition()
            self._clock.reset()

    def _on_tick(self, trained: bool) -> None:
        if self._source is not None:
            self._cutoff.note_step(self._source.ledger, trained)
        if self._review is None:
            return
        self._follow_spills()
        self._review.history.tick(trained)
        if self._spills is not None:
            with self._failures.guard(_SPILLS):
                self._spills.on_tick(self._review.history)
        has_news = False
        if self._review.is_due():
            with self._failures.guard(_JUDGING):
                has_news = self._review.update_and_warn()
        if has_news or self._schedule.is_due(self._clock.generation):
            self._save("running")

    def _on_spill(self) -> None:
        with self._lock:
            if not self._is_busy:  # Otherwise the next tick or report finds it.
                with self._exclusive():
                    self._follow_spills()

    def _follow_spills(self) -> None:
        if self._spills is not None and self._review is not None:
            with self._failures.guard(_SPILLS):
                if self._spills.catch_up(self._review.history):
                    self._save("running")

    def _explain(self, error: BaseException) -> None:
        """Adds the cause to an exception that says that memory ran out."""
        text = error.args[0] if len(error.args) == 1 else None
        if self._review is None or self._shim is None:
            return
        if type(text) is not str or "out of memory" not in text:
            return
        if text.startswith("CUDA error: out of memory"):
            explanation = self._review.explain_driver_failure(torch.cuda.current_device())
        elif note := self._shim.take_out_of_memory_note():
            explanation = self._review.explain_out_of_memory(*note)
        else:
            return
        if explanation:
            workers_say = (warning["message"] for warning in self._workers.warnings())
            error.args = ("\n".join([text, f"treering: {explanation}", *workers_say]),)
            self._save("running")

    def report(self, *, is_asked_for: bool = True) -> schema.Report:
        """One that was asked for is worth some time: a last search, and measuring the model."""
        with self._exclusive():
            if is_asked_for:
                self._follow_spills()
            report, review, guard = reporting.empty_report(), self._review, self._failures.guard
            with guard(_VALUES):
                tensor_values.add_to(report)
            report["generations"] = self._clock.generation
            report["ticks"] = list(self._clock.sources)
            with guard("Reading the notes of DataLoader workers"):
                report["warnings"] += self._workers.warnings()
            if is_asked_for:
                with guard(_MEASURING):
                    self._composition.measure()
            if self._source is not None:
                with guard("Summing up memory"):
                    reporting.add_memory(report, self._source, review)
                    spills.add_peaks(report["memory"], self._backend)
                    report["fit"] = self._composition.fit(report["memory"], report["simulated"])
            if review is not None:
                with guard(_JUDGING):
                    review.add_to(report, is_asked_for=is_asked_for)
            if review is not None and self._spills is not None:
                with guard(_SPILLS):
                    self._spills.add_to(report, review.history, is_asked_for=is_asked_for)
            self._add_caveats(report)
            return report

    def _add_caveats(self, report: schema.Report) -> None:
        report["missing"] = self._failures.sentences
        if self._failures.has_failed(_COUNTING, _JUDGING) and not report["findings"]:
            report["verdict"] = "inconclusive"
            report["summary"] = "Diagnosis failed, so growth may have gone unnoticed."
        if self._backend is not None:
            report["allocator"] = self._backend.allocator
            report["fallback_reason"] = self._backend.reason
            if self._shim is None:
                report["summary"] = _NO_SHIM
                report["missing"].append(_NO_SHIM)

    def metrics(self) -> dict[str, float]:
        with self._exclusive():
            source = self._source
            memory = reporting.memory(source, with_capacity=False) if source else None
            findings = self._review.findings if self._review else []
            return reporting.metrics(self._clock.generation, memory, findings)

    def _save(self, ended: schema.Ending) -> None:
        with self._schedule.saving(self._clock.generation), self._failures.guard("Saving"):
            if settings.current().report is not None and self.has_something_to_say():
                write_own(self.report(is_asked_for=False), ended)

    def _save_on_sigterm(self, carry_on: Callable[[], None]) -> None:
        def save_and_carry_on() -> None:
            try:
                with self._exclusive():
                    self._save("sigterm")
            finally:
                carry_on()

        with self._lock:
            if self._is_busy:  # The signal has interrupted a tick, whose facts are half written.
                self._after_busy = save_and_carry_on
                return
        save_and_carry_on()

    def has_something_to_say(self) -> bool:
        if self._is_silent:
            return False
        has_allocated = self._source.ledger.devices() if self._source else self._backend
        return bool(has_allocated or self._workers.warnings())

    def close(self) -> None:
        self.stay_silent()
        self._workers.close()

    def stay_silent(self) -> None:
        """Stops for good. Takes no lock, since after a fork its holder may be gone."""
        self._lock = threading.RLock()
        self._is_silent = True
        self._review = self._source = None
        if self._shim is not None:
            taps.silence(self._shim)
        if self._sigterm is not None:
            self._sigterm.uninstall()

    def after_fork(self) -> None:
        """A child can use CUDA only if its parent had not, and then has a run of its own."""
        if self._backend is not None:
            self.stay_silent()
        else:
            self._lock, self._is_busy = threading.RLock(), False
            self._workers = workers.WorkerWatch(self._on_worker_start)
            self._clock.reset()
