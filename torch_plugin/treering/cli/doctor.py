"""`treering doctor`: prints the checks, and exits with status 1 if any found a problem."""

import dataclasses
import sys
from collections.abc import Sequence

import treering
from treering import doctor, simulation
from treering.base import notices, settings
from treering.base.units import plural
from treering.cli.parser import Parser
from treering.render import terminal
from treering.render.sections import Row, Section, Tone

_THOROUGH_FILE = "treering-check.json"
_THOROUGH_LIMIT_S = 1800  # Ample for a small GPU and few cores.


def _section(checks: Sequence[doctor.Check]) -> Section:
    problems = sum(check.status == "problem" for check in checks)
    warnings = sum(check.status == "warning" for check in checks)
    counts = {"problem": problems, "warning": warnings}
    found = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
    tone: Tone = "bad" if problems else "doubtful" if warnings else "good"
    rows = [Row(check.name, f"{check.status}: {check.detail}") for check in checks]
    return Section(f"version {treering.__version__} found {found or 'no problems'}.", tone, rows)


def _check_thoroughly(chosen: settings.Settings, report: str | None) -> int:
    from treering.gpu_check import runner

    simulated_bytes = chosen.simulate
    if simulated_bytes is None and simulation.active():
        simulated_bytes = simulation.DEFAULT_CAPACITY_BYTES
    output = settings.DEFINITIONS["report"].read(
        _THOROUGH_FILE if report is None else report, "--report"
    )
    options = runner.Options(output, limit_s=_THOROUGH_LIMIT_S, simulated_bytes=simulated_bytes)
    machine = runner.prepare(options)
    if "problem" in machine:  # A bug report still needs the file, and this stage has the remedy.
        options = dataclasses.replace(options, stages=["doctor"])
    status = runner.run(options, machine)
    print("Attach that file to a bug report.")
    return status


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "doctor",
        "Checks PyTorch, the compiler, the shim's cache, the driver and each GPU, and says which "
        "mode a job would run in. Exits with status 1 if it finds a problem.",
    )
    parser.add_settings(["simulate", "allocator", "stitching", "shared_pages", "cache_dir"])
    parser.add_argument(
        "--thorough",
        action="store_true",
        help="test treering itself on the first GPU, for some minutes, and write the results",
    )
    parser.add_argument(
        "--report", metavar="FILE", help=f"where --thorough writes (default {_THOROUGH_FILE})"
    )
    parsed = parser.read(arguments)
    if parsed.report is not None and not parsed.thorough:
        parser.error("--report needs --thorough")
    if parsed.thorough and (parsed.allocator is not None or parsed.stitching is False):
        parser.error("--thorough chooses the allocators itself, and tests stitching")
    chosen = settings.apply(parser.chosen_settings(parsed))
    if parsed.thorough:
        return _check_thoroughly(chosen, parsed.report)
    if sys.stderr.isatty():
        notices.print_notice("checking this machine. The first time, this compiles the shim.")
    variables = simulation.environment(chosen.simulate) if chosen.simulate else {}
    checks = list(doctor.examine(variables))
    terminal.print_sections(terminal.title(bool(variables)), [_section(checks)], sys.stdout)
    return int(any(check.status == "problem" for check in checks))
