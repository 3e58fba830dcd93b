"""The stress program's command line, and the planted bugs' fit with today's allocator."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "cmake"
SIMULATOR = ["--simulator", BUILD / "simulator" / "libcuda.so.1"]
MUTANTS = runpy.run_path(str(ROOT / "stress" / "mutants" / "bugs.py"))


def stress(*arguments):
    command = [BUILD / "stress" / "treering_stress", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def summary(*arguments):
    result = stress(*SIMULATOR, "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return {**json.loads(result.stdout), "cpu_seconds": None}


def test_a_seed_fixes_a_run_on_one_thread():
    first, again, other = (
        summary("--one-thread", "--rounds", "2", "--seed", seed) for seed in ("5", "5", "7")
    )
    assert first == again
    assert first["allocations"] != other["allocations"]


def test_a_short_run_reaches_stitching_threads_and_refusals():
    figures = summary("--seed", "1", "--threads", "--operations", "40000")
    assert figures["passed"] and figures["simulated"]
    assert figures["operations"] >= 40000
    assert figures["threaded_operations"] > 0
    assert figures["stitched_allocations"] > 0
    assert figures["judged_refusals"] > 0


def test_a_soak_keeps_one_allocator_and_measures_it_ten_times():
    result = stress(*SIMULATOR, "--json", "--soak", "--seed", "1", "--operations", "100000")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["allocators"] == 1
    assert result.stderr.count("emptied") == 10
    assert "Too short to judge" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seconds", "1m"], "--seconds takes a whole number"),
        (["--seed", "-1"], "--seed takes a whole number"),
        (["--soak", "--seconds", "5"], "given with --operations"),
        (["60"], "Usage:"),
        (["--simulator", "/no/such/library.so"], "/no/such/library.so"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    result = stress(*arguments)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize("bug", MUTANTS["BUGS"], ids=lambda bug: bug.name)
def test_each_planted_bug_still_fits_the_allocator(bug):
    source = (ROOT / "allocator" / bug.file).read_text()
    assert bug.plant(source) != source


def test_a_bug_whose_text_is_gone_fails_loudly():
    with pytest.raises(LookupError, match="0 times, not once"):
        MUTANTS["BUGS"][0].plant("int unrelated;")
