"""Keeps `make bench` working, on small jobs. No test here judges a time."""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
BENCH = ROOT / "stress" / "bench"


@pytest.fixture(scope="module")
def bench():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCH)
        names = ("driver_rows", "job_runs", "memory_rows", "results")
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})


def test_the_memory_rows_compare_a_real_job_with_its_peers(bench, monkeypatch, tmp_path):
    for rows in (bench.memory_rows, bench.driver_rows):
        monkeypatch.setattr(rows, "NINE", ("graph_network",))
    runs = bench.job_runs.JobRuns(ROOT / "build" / "cmake", tmp_path)
    figures = bench.memory_rows.utilisation(runs).figures["graph_network"]
    assert len({each["peak_requested_bytes"] for each in figures.values()}) == 1
    assert figures["treering"]["utilisation"] >= 0.98 > figures["native"]["utilisation"]
    assert bench.memory_rows.tight(runs).met
    driver_ms = {name: each["driver"]["modelled_ms"] for name, each in figures.items()}
    timed = bench.driver_rows.driver_time(runs).figures["graph_network"]
    assert {name: ms[0] for name, ms in timed["modelled_ms_by_model"].items()} == driver_ms
    assert timed["ratio"] >= driver_ms["treering"] / (2 * driver_ms["expandable"] + 100)
    assert bench.memory_rows.switches(runs).figures["default"]["driver_ms"] == pytest.approx(
        driver_ms["treering"], abs=0.1
    )


def test_the_speed_rows_time_every_allocator(bench, run_command, tmp_path):
    for name in bench.job_runs.NINE:
        (tmp_path / f"{name}.trace").symlink_to(ROOT / "tests/replay/traces/tiny_mixed.trace.gz")
    options = (f"--traces={tmp_path}", f"--output={tmp_path / 'bench.json'}")
    run = run_command(sys.executable, BENCH / "run_bench.py", *options, "c_api", "threads")
    saved = json.loads((tmp_path / "bench.json").read_text())["results"]
    timed = {
        name: jobs["gpt2_fixed"] for row in saved.values() for name, jobs in row["figures"].items()
    }
    assert set(timed) == {"treering", "native", "expandable", "jemalloc", "jemalloc_tcache"}
    assert all(timing["pair_ns"] > 0 for timing in timed.values())
    assert "Two threads on their own streams" in run.stdout


def test_updating_the_docs_replaces_only_the_measured_tables(bench, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- bench a -->\n| old |\n\nText\n<!-- bench b -->\n| kept |\n")
    bench.results.update_page(page, {"a": bench.results.Result("", "", "", None, [["new"], ["1"]])})
    assert page.read_text() == (
        "<!-- bench a -->\n| new |\n| --- |\n| 1   |\n\nText\n<!-- bench b -->\n| kept |\n"
    )
