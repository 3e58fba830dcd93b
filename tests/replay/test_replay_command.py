"""`treering replay`: what it prints and writes, and its exit status."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from treering.replay import format
from treering.replay.format import ALLOC, TICK, chunk, record
from treering.reports import schema

GIB = 1 << 30
SAMPLE = Path(__file__).with_name("sample_v1.trace")
RMM_LOG = Path(__file__).with_name("sample_rmm.csv")


def trace(*records):
    header = format.HEADER.pack(format.MAGIC, format.VERSION, 1, False, True)
    return header + b"".join(map(chunk, (*records, b"")))


def test_the_report_sets_the_recording_beside_the_replay(run_treering, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('a replay needs no PyTorch')")
    (tmp_path / "a\x1b[2J").write_bytes(
        trace(record(format.RESERVED, 0, 3 * GIB), record(ALLOC, 0, GIB), record(TICK))
    )
    run = run_treering("replay", "--report=report.json", "a\x1b[2J", directory=tmp_path)
    report, recording = run.report, run.report["recording"]
    assert set(report) == {*schema.Report.__annotations__, "recording"}
    assert (report["simulated"], report["generations"]) == (True, 1)
    assert (
        GIB == report["memory"]["peak_requested_bytes"] <= report["memory"]["peak_reserved_bytes"]
    )
    assert report["driver"]["calls"]["cuMemCreate"] > 0 and report["driver"]["modelled_ms"] > 0
    assert (recording["allocator"], recording["peak_reserved_bytes"]) == ("native", 3 * GIB)
    assert "simulated" in run.stderr and "2.0 GiB less" in run.stderr and "\x1b" not in run.stderr
    run_treering("report", "report.json", directory=tmp_path)


def test_a_job_that_does_not_fit_fails_and_still_has_a_report(run_treering):
    run = run_treering("replay", "--simulate=1GiB", "--report=report.json", RMM_LOG, status=1)
    assert run.report["out_of_memory"]["request_bytes"] == 1234567890
    assert run.report["recording"]["peak_reserved_bytes"] is None
    assert "would run out of memory" in run.stderr


def test_a_recording_can_come_through_a_pipe(run_treering):
    run = run_treering("replay", "--report=report.json", "/dev/stdin", stdin=RMM_LOG.read_text())
    assert run.report["recording"]["kind"] == "rmm"


@pytest.mark.parametrize(
    "name, message", [("absent", "No such file"), (".", "directory"), ("idle", "no allocations")]
)
def test_a_failure_is_a_message(run_treering, tmp_path, name, message):
    (tmp_path / "idle").write_bytes(trace())
    run = run_treering("replay", name, directory=tmp_path, status=None)
    assert run.status and message in run.stderr and "Traceback" not in run.stderr


def test_a_terminal_gets_a_progress_bar(tmp_path):
    leader, follower = pty.openpty()
    command = [sys.executable, "-m", "treering", "replay", "--report", tmp_path / "r.json", SAMPLE]
    subprocess.run(command, stderr=follower, env={**os.environ, "TERM": "xterm"}, check=True)
    assert b"Replaying" in os.read(leader, 1 << 16)
    assert json.loads((tmp_path / "r.json").read_text())["recording"]["kind"] == "trace"
