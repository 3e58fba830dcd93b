"""The conclusions about one stretch of a run, kept up to date as it goes."""

from collections.abc import Callable

from treering import simulation
from treering.diagnosis.judge import growth as judge
from treering.diagnosis.review import early_warning, reporting
from treering.diagnosis.review.history import History
from treering.diagnosis.wording import findings as wording
from treering.diagnosis.wording import out_of_memory
from treering.reports import schema

# Generations between reviews.
_SHORTEST_INTERVAL = 8
_LONGEST_INTERVAL = 256
# A job that has gone on for longer than this since running out of memory has recovered.
_RECOVERY_GENERATIONS = 2


class Review:
    """Judges a history now and then, warns once, and explains running out of memory."""

    def __init__(self, history: History, warn: Callable[[schema.Finding, bool], None]) -> None:
        self._warn = warn
        self.history = history
        self.findings: list[schema.Finding] = []
        self.verdict: schema.Verdict = "inconclusive"
        self._next_generation = _SHORTEST_INTERVAL
        self._warned: schema.Finding | None = None
        self._out_of_memory: schema.OutOfMemory | None = None
        self._fatal_leaks: list[schema.Finding] = []

    def update(self, *, must_search: bool) -> list[judge.Growth]:
        history = self.history
        growths = history.growths(must_search=must_search)
        self.findings = reporting.findings(history, growths)
        self.verdict = judge.verdict(growths, history.trends.values(), history.now)
        ran_out = self._out_of_memory
        if ran_out and history.now.generation - ran_out["generation"] > _RECOVERY_GENERATIONS:
            self._fatal_leaks = []
        if self._fatal_leaks:
            self.findings, self.verdict = self._fatal_leaks, "leak"
        if not history.source.ledger.devices():
            self.verdict = "inconclusive"
        return growths

    def is_due(self) -> bool:
        return self.history.now.generation >= self._next_generation

    def update_and_warn(self) -> bool:
        """True if there is something new to save."""
        generation = self.history.now.generation
        interval = min(max(generation // 16, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        self._next_generation = generation + interval
        self.history.sample_surroundings()
        before = self.verdict, len(self.findings)
        growths = self.update(must_search=False)
        if self._warned is None and not self._fatal_leaks:
            for growth, finding in zip(growths, self.findings, strict=True):
                if early_warning.is_warranted(growth, finding, self.history.now):
                    self._warned = finding
                    self._warn(finding, simulation.active())
                    return True
        return before != (self.verdict, len(self.findings))

    def explain_driver_failure(self, device: int) -> str:
        """For a failure of the driver's or a library's own request."""
        usage = self.history.source.ledger.sites(device)
        return self.explain_out_of_memory(device, 0, [site.live_bytes for site in usage])

    def explain_out_of_memory(self, device: int, request_bytes: int, site_bytes: list[int]) -> str:
        shortage = reporting.shortage(self.history, device, request_bytes, site_bytes)
        if shortage is None:
            return ""
        cause = out_of_memory.cause_of(shortage)
        self._fatal_leaks = list(shortage.leaks) if cause == "leak" else []
        self._out_of_memory = schema.OutOfMemory(
            cause=cause,
            message=out_of_memory.explain(cause, shortage),
            generation=self.history.now.generation,
            device=device,
            request_bytes=request_bytes,
            count=1 + (self._out_of_memory["count"] if self._out_of_memory else 0),
            sites=shortage.sites,
        )
        return self._out_of_memory["message"]

    def add_to(self, report: schema.Report, *, is_asked_for: bool) -> None:
        growths = self.update(must_search=is_asked_for)
        # The loop's function has returned, and what is live now would not show the leak.
        is_gone = any(growth.kind == "leak" and growth.main.is_gone for growth in growths)
        reporting.add_history(report, self.history, as_of_last_step=is_gone)
        report["verdict"], report["findings"] = self.verdict, self.findings
        report["out_of_memory"] = self._out_of_memory
        if self.history.source.ledger.devices():
            report["summary"] = wording.summary(self.verdict, self.findings, report["generations"])
        report["warnings"] += reporting.surroundings(self.history)
        if self._warned is not None:
            report["warnings"] += early_warning.retractions(self._warned, self.findings)
