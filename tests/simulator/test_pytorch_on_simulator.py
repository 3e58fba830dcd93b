"""PyTorch with its own two allocators on the simulator, with nothing else of treering's loaded."""

import sys
from pathlib import Path

import pytest

from treering import simulation

SCRIPT = Path(__file__).with_name("pytorch_on_simulator.py")
MIB = 1 << 20


@pytest.fixture(scope="module")
def runs(run_command):
    variables = simulation.environment(8 << 30, devices=2)
    expandable = {**variables, "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    return {
        "native": run_command(sys.executable, SCRIPT, "--everything", env=variables),
        "expandable": run_command(sys.executable, SCRIPT, env=expandable),
    }


@pytest.fixture(params=["native", "expandable"])
def seen(request, runs):
    return runs[request.param].json


def test_devices_are_described_and_say_that_they_are_simulated(seen):
    assert seen["devices"] == [2, "treering simulated GPU", 8 << 30, 108, 2048, 40 * MIB]


def test_copied_bytes_come_back_after_reuse_on_two_streams(seen):
    assert seen["copied_bytes_after_reuse_on_two_streams"] == [True] * 114


def test_large_copies_and_fills_come_back(seen):
    assert seen["large_and_filled_tensors"] == [True, 7, [[2] * 4] * 4]


def test_results_read_as_zero_whatever_their_memory_held(seen):
    assert seen["results_in_reused_memory"] == [[0, 0], 0, [0, 0], []]


def test_zeroing_a_new_tensor_loses_no_queued_read_or_write(seen):
    assert seen["an_empty_tensor_written_from_another_stream"] == [True, True, True]


def test_a_missing_record_stream_corrupts_data(seen):
    assert seen["a_missing_record_stream"] is True


def test_a_scaler_skips_no_step(runs):
    assert runs["native"].json["adam_steps_under_a_scaler"] == 5


def test_ordinary_operations_run(runs):
    trained = [[8, 3, 3], [5, 2, 4], [2, 64], [1, 2, 16, 64]]
    assert runs["native"].json["ordinary_operations"] == [*trained, [9], [], [5], [4, 3], [2, 3]]


def test_a_graph_replays_its_copies(seen):
    assert seen["a_graph_replay"] == [1, 2, 3]


def test_a_thread_without_a_context_can_allocate(seen):
    assert seen["a_new_thread_allocate"] == [5 << 28]


def test_out_of_memory_reports_the_capacity(seen):
    assert "GPU 0 has a total capacity of 8.00 GiB" in seen["out_of_memory"]


def test_a_size_that_depends_on_values_is_noticed(seen):
    assert (seen["needed_values_at_first"], seen["needed_values"]) == (False, True)


def test_pytorch_breaks_no_rule(seen):
    assert seen["violations"] == 0


def test_counters_follow_whichever_allocator_runs(runs):
    native, expandable = (runs[name].json["counters"] for name in ("native", "expandable"))
    assert set(native["calls"]) == {"cudaMalloc"}
    assert native["modelled_ms"] == pytest.approx(0.3 * native["total"])
    assert expandable["calls"]["cuMemCreate"] >= 9
    assert expandable["total"] == sum(expandable["calls"].values())
    assert (native["waits"], native["synchronizations"]) == (1, 1)


def test_another_process_shares_a_tensor_and_pays_for_its_context(runs):
    assert runs["native"].json["another_process"] == [True, 400 * MIB]
