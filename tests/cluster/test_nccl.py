"""The simulator's NCCL, without PyTorch: waiting, failing, and its own memory."""

import sys
from pathlib import Path

import pytest

from treering import simulation
from treering.base import gpus

SCRIPT = Path(__file__).with_name("without_pytorch.py")


@pytest.fixture
def scenario(run_command):
    def run(name, gpu=None, **variables):
        device = simulation.environment(gpu=gpu and gpus.find(gpu), devices=4, base={})
        return run_command(sys.executable, SCRIPT, name, env=device | variables, timeout=120).json

    return run


@pytest.mark.parametrize("seed", range(3))
def test_ranks_that_drift_apart_neither_deadlock_nor_mix_messages(scenario, seed):
    sums = scenario("many_in_flight", TREERING_SIM_SEED=str(seed))
    assert sums == [10 * index for index in range(400)]


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("a_peer_never_synchronises", 6),
        ("a_peer_exits_with_work_queued", 3),
        ("one_process_drives_every_device", 111),
    ],
)
def test_queued_pieces_go_out_when_they_are_needed(scenario, name, total):
    assert scenario(name) == total


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a_peer_dies", "6: rank 1 never joined rank 0 in an all-reduce"),
        ("ranks_disagree", "5: rank 0 is in an all-reduce of 8 bytes, which does not match rank 1"),
        ("ranks_share_a_device", "5: Duplicate GPU detected"),
        ("no_room_for_buffers", "1: Cuda failure 2 'out of memory'"),
    ],
)
def test_what_would_hang_or_fail_on_gpus_is_an_error(scenario, name, message):
    assert scenario(name).startswith(message)


def test_an_operation_on_freed_memory_faults(scenario):
    assert scenario("a_buffer_is_not_mapped") == 700


@pytest.mark.parametrize(
    ("ranks", "gpu", "variables", "mib"),
    [
        (1, "h100", {}, [0, 0]),
        (2, "a100-80gb", {}, [576, 384]),
        (4, "a100-80gb", {}, [720, 1152]),
        (8, "h100", {}, [792, 2688]),
        (4096, "h100", {}, [576, 2752]),
        (4, "rtx4090", {}, [120, 144]),
        (2, "h100", {"NCCL_MAX_NCHANNELS": "2", "NCCL_BUFFSIZE": str(8 << 20)}, [64, 32]),
    ],
)
def test_buffers_follow_the_manuals_model(scenario, ranks, gpu, variables, mib):
    assert scenario("buffers_mib", gpu, TREERING_SIM_RANKS=str(ranks), **variables) == mib
