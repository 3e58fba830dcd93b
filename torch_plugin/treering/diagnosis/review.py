"""The conclusions about one stretch of a run, kept up to date as it goes."""

from treering import schema, simulation
from treering.diagnosis import judge, out_of_memory, reporting, statements, taps, wording
from treering.diagnosis.evidence import Scope
from treering.diagnosis.history import History
from treering.render import terminal

_MOST_SITES = 10
# Generations between reviews.
_SHORTEST_INTERVAL = 8
_LONGEST_INTERVAL = 256
_WARNING_GENERATIONS = 40
_SLOW_WARNING_GENERATIONS = 100
_PATIENT_WARNING_GENERATIONS = 2000
_WARNING_STEPS_LEFT = 10_000_000
# A job that has gone on for longer than this since running out of memory has recovered.
_RECOVERY_GENERATIONS = 2


class Review:
    """Judges a history now and then, warns once, and explains running out of memory."""

    def __init__(self, history: History) -> None:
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
        if not history.accounts.ledger.devices():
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
                if self._matters(growth, finding):
                    self._warned = finding
                    terminal.print_finding(finding, simulation.active())
                    return True
        return before != (self.verdict, len(self.findings))

    def _matters(self, growth: judge.Growth, finding: schema.Finding) -> bool:
        steps_left, ramp = finding["steps_left"], growth.main.ramp
        if steps_left is None or ramp.rises < judge.SUSTAINED_RISES:
            return False
        if steps_left <= 4 * _WARNING_GENERATIONS:
            return True
        # These may be the time steps of a first, long forward pass.
        has_yet_to_train = self.history.now.trained == 0 and ramp.first_generation <= 2
        may_be_one_turn = (
            growth.main.holder.cause == "autograd_graph"
            and has_yet_to_train
            and taps.optimizer_exists()
        )
        is_doubtful = may_be_one_turn or growth.main.holder.scope is Scope.LIBRARY_LOCAL
        if is_doubtful or steps_left > _WARNING_STEPS_LEFT:
            return ramp.duration >= _PATIENT_WARNING_GENERATIONS
        is_slow = steps_left > _WARNING_STEPS_LEFT // 10
        return ramp.duration >= (_SLOW_WARNING_GENERATIONS if is_slow else _WARNING_GENERATIONS)

    def explain_driver_failure(self, device: int) -> str:
        """For a failure of the driver's or a library's own request."""
        usage = self.history.accounts.ledger.sites(device)
        return self.explain_out_of_memory(device, 0, [site.live_bytes for site in usage])

    def explain_out_of_memory(self, device: int, request_bytes: int, site_bytes: list[int]) -> str:
        history, accounts = self.history, self.history.accounts
        capacity = accounts.capacity(device)
        if capacity is None:
            return ""

        def leaks_here(growths: list[judge.Growth]) -> list[schema.Finding]:
            here = [g for g in growths if g.kind == "leak" and g.main.trend.device == device]
            return [wording.finding(growth, history.now.generation, 0) for growth in here]

        unused = accounts.unused(device)
        reserved_bytes = accounts.reserved_bytes(device)[0]
        # Unwinding has freed the failed operation's own tensors since the request was refused.
        unwound_bytes = max(0, sum(site_bytes) - accounts.ledger.turn(device).live_bytes)
        shortage = out_of_memory.Shortage(
            request_bytes=request_bytes,
            total_bytes=capacity.total_bytes,
            free_bytes=capacity.free_bytes,
            limit_bytes=accounts.limit_bytes(device),
            reserved_bytes=reserved_bytes,
            live_bytes=sum(site_bytes),
            unused_bytes=max(0, unused.total_bytes - unwound_bytes),
            unused_in_pools_bytes=unused.in_pools_bytes,
            sites=statements.sites(history.lines_holding(device, site_bytes), _MOST_SITES),
            recent_growth=leaks_here(history.growths_at_out_of_memory()),
            sustained_leaks=leaks_here(history.growths(must_search=False)),
        )
        cause = out_of_memory.cause_of(shortage)
        self._fatal_leaks = list(shortage.leaks) if cause == "leak" else []
        self._out_of_memory = schema.OutOfMemory(
            cause=cause,
            message=out_of_memory.explain(cause, shortage),
            generation=history.now.generation,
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
        if self.history.accounts.ledger.devices():
            report["summary"] = wording.summary(self.verdict, self.findings, report["generations"])
        report["warnings"] += reporting.surroundings(self.history)
        if self._warned is not None:
            lines = {(site["file"], site["line"]) for site in self._warned["sites"]}
            kinds = {
                finding["kind"]
                for finding in self.findings
                if any((site["file"], site["line"]) in lines for site in finding["sites"])
            }
            if "leak" not in kinds:
                report["warnings"].append(wording.levelled_off(self._warned, "buildup" in kinds))
