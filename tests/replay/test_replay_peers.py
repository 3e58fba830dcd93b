"""Recordings played through PyTorch's own allocators, and `treering replay`'s comparison."""

from pathlib import Path

import pytest

from treering.replay import engine, peers
from treering.replay.format import (
    ALLOC,
    DEFER,
    DONE,
    FREE,
    POOL,
    RELEASE,
    STREAM,
    SYNC,
    TRIM,
    USE,
    record,
)
from treering.replay.history import History

MIB, GIB = 1 << 20, 1 << 30
BLOCK = 100 * MIB  # a whole number of every allocator's pages
SAMPLE = Path(__file__).with_name("sample_v1.trace")
TWO_STREAMS = Path(__file__).with_name("traces") / "two_streams.trace.gz"
NOT_COMPARED = "Not compared with PyTorch's allocators"


@pytest.fixture(params=peers.NAMES)
def peer(request):
    return peers.find()[request.param]


def play(peer, *records, capacity_bytes=GIB, **options):
    joined = b"".join(records)
    history = History("trace", [joined], len(joined))
    return engine.play(history, capacity_bytes, peer=peer, **options)


def shared_block(ending):
    """Allocated on the default stream, used on stream 1, and freed."""
    return b"".join(
        [
            record(ALLOC, 0, BLOCK),
            record(STREAM, 1, 0),
            record(USE, 0),
            record(STREAM, 0, 0),
            ending,
        ]
    )


def test_each_peer_is_what_its_name_says_whatever_the_environment(peer, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    calls = play(peer, record(ALLOC, 0, BLOCK), record(FREE, 0), record(ALLOC, 0, BLOCK)).calls
    expected = (1, 0) if peer.name == "native" else (0, 5)
    assert (calls["cudaMalloc"], calls["cuMemMap"]) == expected


def test_streams_and_devices_have_caches_of_their_own(peer):
    turn = record(ALLOC, 0, BLOCK) + record(FREE, 0)
    outcome = play(peer, turn, record(STREAM, 1, 0), turn, record(STREAM, 0, 3), turn)
    peaks = {device.device: device.peak_reserved_bytes for device in outcome.devices}
    assert peaks == {0: 2 * BLOCK, 3: BLOCK}


@pytest.mark.parametrize(
    "ending, blocks",
    [
        (record(FREE, 0), 2),
        (record(FREE, 0) + record(SYNC), 1),
        (record(DEFER, 0), 2),
        (record(DEFER, 0) + record(DONE, 0), 1),
    ],
)
def test_a_block_is_reused_only_once_its_other_stream_is_done(peer, ending, blocks):
    outcome = play(peer, shared_block(ending), record(ALLOC, 1, BLOCK))
    assert outcome.total("peak_reserved_bytes") == blocks * BLOCK


@pytest.mark.parametrize("later_requests, blocks", [(20, 2), (1000, 1)])
def test_a_stream_finishes_by_later_requests_and_not_by_polls(peer, later_requests, blocks):
    small = (record(ALLOC, 1, 512) + record(FREE, 1)) * later_requests
    outcome = play(peer, shared_block(record(FREE, 0)), small, record(ALLOC, 0, BLOCK))
    assert outcome.total("peak_reserved_bytes") // BLOCK == blocks


def test_a_pool_keeps_its_memory_until_it_is_released_and_trimmed(peer):
    turn = record(ALLOC, 0, BLOCK) + record(FREE, 0)
    both = record(POOL, 1) + turn + turn + record(POOL, 0) + turn

    def left(*records):
        return play(peer, both, *records).total("reserved_bytes") // BLOCK

    assert left() == left(record(RELEASE, 1)) == left(record(TRIM, 1)) == 2
    assert left(record(TRIM, 0)) == left(record(RELEASE, 1), record(TRIM, 1)) == 1
    assert left(record(RELEASE, 1), record(TRIM, 0)) == 0


def test_a_request_that_does_not_fit_is_left_out_or_ends_the_play(peer):
    records = (record(ALLOC, 0, 0), record(ALLOC, 1, 2 * GIB), record(ALLOC, 2, BLOCK))
    whole, stopped = play(peer, *records), play(peer, *records, stop_when_full=True)
    assert (whole.total("failures"), whole.total("live_bytes")) == (1, BLOCK)
    assert (stopped.total("failures"), stopped.total("live_bytes")) == (1, 0)


def test_the_command_shows_all_three_and_its_status_is_treerings(run_treering):
    roomy = run_treering("replay", "--report=report.json", TWO_STREAMS)
    native, expandable = roomy.report["recording"]["peers"]
    assert (native["allocator"], expandable["allocator"]) == peers.NAMES
    assert native["fits"] and native["peak_reserved_bytes"] > expandable["peak_reserved_bytes"]
    assert f"{expandable['modelled_ms']:,.1f} / " in roomy.stderr.splitlines()[-1]

    # Only native cannot spare the hole that a first, larger tensor leaves under a small one.
    log = "Thread,Time,Action,Pointer,Size,Stream\n" + "".join(
        f"1,0,{action},{pointer:#x},{size_mib * MIB},0x0\n"
        for action, pointer, size_mib in [
            ("allocate", 256, 600),
            ("free", 256, 600),
            ("allocate", 512, 20),
            ("allocate", 768, 700),
        ]
    )
    tight = run_treering(
        "replay", "--simulate=1GiB", "--report=report.json", "/dev/stdin", stdin=log
    )
    assert [peer["fits"] for peer in tight.report["recording"]["peers"]] == [False, True]


def test_the_peers_can_be_left_out(run_treering):
    run = run_treering("replay", "--no-peers", "--report=report.json", SAMPLE)
    assert run.report["recording"]["peers"] == [] and NOT_COMPARED not in run.stderr


def test_without_a_compiler_one_line_says_so(run_treering, tmp_path):
    arguments = ("replay", f"--cache-dir={tmp_path}", "--report=report.json", SAMPLE)
    run = run_treering(*arguments, env={"CXX": "no-such-compiler"})
    assert run.report["recording"]["peers"] == [] and run.report["memory"]["peak_reserved_bytes"]
    assert NOT_COMPARED in run.stderr and "no-such-compiler" in run.stderr


def test_a_damaged_backend_does_not_spoil_the_replay(run_treering, tmp_path):
    damaged = tmp_path / peers.find()["native"].backend.name
    damaged.write_bytes(b"not a library")
    run = run_treering("replay", f"--cache-dir={tmp_path}", "--report=report.json", SAMPLE)
    assert damaged.name in run.report["recording"]["peers_missing_reason"]
