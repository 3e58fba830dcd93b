"""Diagnosis in one process: routes PyTorch's signals to ticks, and reports when it is time to."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from treering import job, schema, settings
from treering.diagnosis import (
    authors,
    loops,
    objects,
    report_file,
    reporting,
    statements,
    taps,
    wording,
    workers,
)
from treering.diagnosis.accounts import Accounts, open_accounts
from treering.diagnosis.failures import Failures
from treering.diagnosis.fit import Composition
from treering.diagnosis.history import History
from treering.diagnosis.review import Review
from treering.diagnosis.turns import Place, Signal, Turns

if TYPE_CHECKING:
    from treering.plugin import Backend

_MOST_PLACES = 4096
_REVIEW_INTERVAL = range(4, 257)  # generations; a sixteenth of the run so far
_LEAST_SAVE_INTERVAL_SECONDS = 1.0
_SAVE_SHARE = 0.002  # of the run's time
_COUNTING = "Counting generations"
_NO_SHIM = (
    "Without the compiled shim there are no automatic generations, sites or holders, so growth is "
    "not judged. Run `treering doctor` for the remedy."
)


class Session:
    """Everything here runs on the job's own threads, one at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # guards all below
        self._is_busy = False
        self._after_busy: Callable[[], None] | None = None
        self._failures = Failures()
        self._workers = workers.WorkerWatch()
        self._composition = Composition()
        self._places: dict[int, Place | None] = {}
        self._shim: Any = None
        self._backend: Backend | None = None
        self._accounts: Accounts | None = None
        self._review: Review | None = None
        self._sigterm: report_file.SigtermHandler | None = None
        self._is_silent = False
        self._start_counting()

    def _start_counting(self) -> None:
        self._turns: Turns | None = Turns()
        """None once the job ticks by hand."""
        self._restart()

    def _restart(self) -> None:
        self._generation = 0
        self._tick_sources: dict[str, None] = {}
        self._has_trained = False
        self._next_review = _REVIEW_INTERVAL.start
        self._next_save_time = self._saved_generation = 0.0
        if self._accounts is not None:
            self._review = Review(History(self._accounts, self._failures))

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

    def listen(self, shim: Any) -> None:
        if shim is not None and self._shim is None and not self._is_silent:
            self._shim = shim
            with self._failures.guard(_COUNTING):
                shim.start_recording_sites(authors.rules())
                taps.install(shim, self._on_signal)

    def attach(self, backend: Backend) -> None:
        workers.note_cuda_start()
        if self._is_silent:
            return
        with self._exclusive(), self._failures.guard("Following the allocator"):
            self._backend = backend
            self.listen(backend.shim)
            self._accounts = open_accounts(backend)
            if self._accounts is not None:
                self._review = Review(History(self._accounts, self._failures))
                for _ in range(self._generation):
                    self._review.history.tick(trained=False)
            if self._sigterm is None and settings.current().report is not None:
                self._sigterm = report_file.SigtermHandler(self._save_on_sigterm)
                self._sigterm.install(backend.shim)

    def _on_signal(
        self, number: int, position: int, subject: Any, error: BaseException | None
    ) -> None:
        signal = Signal(number)
        with self._lock:
            if self._is_busy:  # a finalizer or a signal handler has interrupted diagnosis
                return
            with self._exclusive():
                try:
                    if signal is Signal.ERROR:
                        self._explain(subject)
                    elif signal is Signal.COMPILE:
                        compiled = self._shim.frame_locals(sys._getframe(1)).get("model")
                        self._shim.tap_function(compiled, Signal.MODULE)
                    else:
                        self._count(signal, position, subject, error)
                except Exception as failure:
                    is_error = signal is Signal.ERROR
                    self._failures.note("Explaining an error" if is_error else _COUNTING, failure)

    def _count(
        self, signal: Signal, position: int, subject: Any, error: BaseException | None
    ) -> None:
        if position not in self._places:
            if len(self._places) >= _MOST_PLACES:
                self._places.clear()
            self._places[position] = loops.place_of(sys._getframe(), position)
        place, turns = self._places[position], self._turns
        if place is None:
            return
        thread = threading.get_ident()
        if turns and turns.listens_to(thread, thread == threading.main_thread().ident):
            if error is None:
                identity = 0 if signal is Signal.BATCH else id(subject)
                decision = turns.observe(signal, place, identity)
                if decision.restart:
                    self._restart()
                # Until CUDA starts there is nothing to count, however many turns a loop makes.
                for _ in range(decision.ticks if self._backend or not self._generation else 0):
                    self._tick(signal.name.lower())
            elif signal is Signal.BATCH and type(error) is StopIteration:
                turns.loader_ended(place)
        if signal in (Signal.BACKWARD, Signal.OPTIMIZER):
            self._has_trained = True
        if signal is Signal.OPTIMIZER or objects.is_a(subject, torch.nn.Module):
            try:
                self._composition.note(subject, signal is Signal.OPTIMIZER)
            except Exception as failure:
                self._failures.note("Measuring the model", failure)

    def step(self) -> None:
        with self._exclusive(), self._failures.guard(_COUNTING):
            if self._is_silent:
                return
            if self._turns is not None:
                self._turns = None
                self._restart()
            self._tick("manual")

    def reset(self) -> None:
        with self._exclusive():
            if self._accounts is not None:
                self._accounts.restart_peaks()
            self._composition = Composition()
            self._start_counting()

    def _tick(self, source: str) -> None:
        trained, self._has_trained = self._has_trained, False
        self._generation += 1
        self._tick_sources[source] = None
        if self._review is None:
            return
        self._review.history.tick(trained)
        has_news = False
        if self._generation >= self._next_review:
            interval = min(max(self._generation // 16, _REVIEW_INTERVAL[0]), _REVIEW_INTERVAL[-1])
            self._next_review = self._generation + interval
            with self._failures.guard("Judging growth during the run"):
                self._review.history.sample_surroundings()
                has_news = self._review.update_and_warn()
            has_news |= self._generation >= max(32, 2 * self._saved_generation)
        if has_news or time.monotonic() >= self._next_save_time:
            self._save("running")

    def _explain(self, error: BaseException) -> None:
        """Adds the cause to an exception that says that memory ran out."""
        text = error.args[0] if len(error.args) == 1 else None
        if self._review is None or type(text) is not str or "out of memory" not in text:
            return
        note = self._shim.take_out_of_memory_note()
        if note is None and text.startswith("CUDA error: out of memory"):
            device = torch.cuda.current_device()
            note = device, 0, [u.live_bytes for u in self._review.history.accounts.ledger.sites(device)]
        if note is not None and (explanation := self._review.explain_out_of_memory(*note)):
            workers_say = (warning["message"] for warning in self._worker_warnings())
            error.args = ("\n".join([text, f"treering: {explanation}", *workers_say]),)
            self._save("running")

    def _worker_warnings(self) -> list[schema.JobWarning]:
        return [
            wording.cuda_in_workers(
                statements.sites([(note.line, 0)] if note.line else [], 1),
                note.workers,
                note.forked_after_cuda,
            )
            for note in self._workers.notes()
        ]

    def report(self, ended: schema.Ending = "running") -> schema.Report:
        with self._exclusive():
            report, review = reporting.empty_report(), self._review
            report["ended"], report["generations"] = ended, self._generation
            report["ticks"] = list(self._tick_sources)
            with self._failures.guard("Reading the notes of DataLoader workers"):
                report["warnings"] += self._worker_warnings()
            if self._backend is not None:
                report["allocator"] = self._backend.allocator
                report["fallback_reason"] = self._backend.reason
            if review is not None:
                with self._failures.guard("Summing up memory"):
                    reporting.add_history(report, review.history)
                    if devices := report["memory"]["devices"]:
                        busiest = max(devices, key=lambda device: device["peak_reserved_bytes"])
                        report["fit"] = self._composition.fit(busiest, report["simulated"])
                with self._failures.guard("Judging growth"):
                    review.add_to(report)
            report["missing"] = self._failures.sentences
            if self._backend is not None and self._backend.shim is None:
                report["summary"] = self._backend.reason if review is None else _NO_SHIM
                report["missing"].append(_NO_SHIM)
            elif self._failures.has_failed(_COUNTING) or self._failures.has_failed("Judging growth"):
                if not report["findings"]:
                    report["verdict"] = "inconclusive"
                    report["summary"] = "Diagnosis failed, so growth may have gone unnoticed."
            return report

    def metrics(self) -> dict[str, float]:
        with self._exclusive():
            review = self._review
            memory = review and reporting.memory(review.history, with_capacity=False)
            return reporting.metrics(self._generation, memory, review.findings if review else [])

    def _save(self, ended: schema.Ending) -> None:
        started = time.monotonic()
        self._saved_generation = self._generation
        with self._failures.guard("Writing the report"):
            if (path := settings.current().report) is not None and self.has_something_to_say():
                report_file.write(job.own_path(path), self.report(ended))
        finished = time.monotonic()
        self._next_save_time = finished + max(
            _LEAST_SAVE_INTERVAL_SECONDS, (finished - started) / _SAVE_SHARE
        )

    def _save_on_sigterm(self, carry_on: Callable[[], None]) -> None:
        def save_and_carry_on() -> None:
            try:
                if not self._is_silent:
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
        if self._accounts is None:
            return self._backend is not None or bool(self._workers.notes())
        return bool(self._accounts.ledger.devices() or self._workers.notes())

    def final_report(self) -> schema.Report:
        with self._exclusive():
            with self._failures.guard("Measuring the model"):
                self._composition.measure()
            return self.report()

    def close(self) -> None:
        self.stay_silent()
        self._workers.close()

    def stay_silent(self) -> None:
        """Stops for good. Takes no lock, since after a fork its holder may be gone."""
        self._lock = threading.RLock()
        self._is_silent = True
        self._review = self._accounts = None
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
            self._workers = workers.WorkerWatch()
            self._start_counting()
