"""`treering replay` on treering's own format, and what it prints and writes."""

import gzip
import json
import os
import pty
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from treering import schema
from treering.replay import engine, format, readers
from treering.replay.builder import record
from treering.replay.format import ALLOC, DEFER, DONE, FREE, IDLE, POOL, STREAM, TICK, TRIM, USE
from treering.replay.history import Unreadable

MIB, GIB = 1 << 20, 1 << 30
SAMPLE = Path(__file__).with_name("sample_v1.trace")
RMM_LOG = Path(__file__).with_name("sample_rmm.csv")


def chunk(records):
    return format.CHUNK_HEADER.pack(len(records), zlib.crc32(records)) + records


def trace(*records, version=1, finished=True):
    header = format.HEADER.pack(format.MAGIC, version, 1, False, finished)
    return header + b"".join(map(chunk, records)) + chunk(b"") * finished


def play(*records):
    return engine.play(readers.read_bytes(trace(*records)))


def reserved_gib(*records):
    return round(play(*records).total("peak_reserved_bytes") / GIB)


def test_the_first_version_of_the_format_is_still_read():
    """Never record this file again: it stands for those that users have kept."""
    history = readers.read_path(SAMPLE)
    outcome = engine.play(history)
    assert (history.allocator, history.simulated, history.notes) == ("treering", True, [])
    assert (outcome.events, outcome.streams, outcome.generations) == (22, 3, 4)
    assert [device.peak_requested_bytes for device in outcome.devices] == [
        59 * MIB + 1000,
        5 * MIB + 1,
    ]


def test_a_block_used_on_another_stream_is_reused_when_the_recording_says():
    freed = [record(ALLOC, 0, GIB), record(STREAM, 1, 0), record(USE, 0), record(DEFER, 0)]
    # Far more work than the simulator would leave unfinished, were the stream not held.
    busy = [record(STREAM, 0, 0), (record(ALLOC, 1, 512) + record(FREE, 1)) * 5000]
    again, done = record(ALLOC, 1, GIB), record(DONE, 0)
    assert reserved_gib(*freed, *busy, again, done) == 2
    assert reserved_gib(*freed, busy[0], done, again) == 1


def test_a_stream_takes_anothers_memory_once_that_is_idle():
    freed = [record(STREAM, 1, 0), record(ALLOC, 0, GIB), record(FREE, 0)]
    elsewhere = [record(STREAM, 2, 0), record(ALLOC, 0, GIB)]
    assert reserved_gib(*freed, *elsewhere) == 2
    assert reserved_gib(*freed, record(IDLE), *elsewhere) == 1
    assert reserved_gib(*freed, record(format.SYNC), *elsewhere) == 1


def test_pools_keep_their_memory_and_a_trim_returns_the_rest():
    used = [record(ALLOC, 0, GIB), record(FREE, 0)]
    assert reserved_gib(record(POOL, 1), *used, record(POOL, 0), *used) == 2
    assert play(*used, record(TRIM)).total("reserved_bytes") == 0


def test_a_killed_jobs_trace_is_replayed_with_a_note():
    content = trace(record(ALLOC, 0, MIB) + record(TICK), record(ALLOC, 1, MIB), finished=False)
    history = readers.read_bytes(content[:-1])
    assert "killed" in history.notes[0]
    assert engine.play(history).total("peak_requested_bytes") == MIB


def test_a_finished_trace_that_is_cut_anywhere_is_refused():
    content = trace(record(ALLOC, 0, MIB), record(FREE, 0))
    for length in range(2, len(content)):
        with pytest.raises(Unreadable, match=r"truncated.*treering run --trace"):
            readers.read_bytes(content[:length])


GOOD = trace(record(ALLOC, 0, MIB))
BAD = {
    "flipped bit": (GOOD[:25] + bytes([GOOD[25] ^ 1]) + GOOD[26:], "damaged, from byte 16"),
    "zeros": (GOOD[:16] + bytes(100), "damaged"),
    "newer": (trace(version=2), "version 2.*Upgrade"),
    "double free": (trace(record(ALLOC, 0, 1), record(FREE, 0) * 2), "not live, after event 3"),
    "slot taken": (trace(record(ALLOC, 0, 1) * 2), "allocated again"),
    "done too soon": (trace(record(ALLOC, 0, 1), record(DONE, 0)), "not begun"),
    "slot too high": (trace(record(ALLOC, format.MAX_SLOTS, 1)), "too many blocks"),
    "size too high": (trace(record(ALLOC, 0, 2**64 - 1)), "impossible size"),
    "unknown record": (trace(b"\x0f"), "malformed"),
    "half a record": (trace(b"\x02"), "cut short"),
    "nine devices": (
        trace(*(record(STREAM, 0, device) + record(ALLOC, device, 1) for device in range(9))),
        "more devices than the simulator",
    ),
    "empty": (b"", "empty.*--trace.*_record_memory_history.*rmm.enable_logging"),
    "noise": (bytes(range(256)) * 9, "not a treering trace"),
    "zeros in gzip": (gzip.compress(bytes(20 * MIB)), "not a treering trace"),
    "checkpoint": (b"PK\x03\x04" + bytes(50), "zip archive.*torch.save"),
    "report": (b'{"format": 1}', "JSON.*treering report"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(name):
    content, message = BAD[name]
    with pytest.raises(Unreadable, match=message):
        engine.play(readers.read_bytes(content))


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
