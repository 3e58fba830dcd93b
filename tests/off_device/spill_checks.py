"""Spilling under PyTorch, on a device of 1 GiB with --spill=512MiB."""

import json
import threading
from pathlib import Path

import torch
from forked_checks import MIB, block, error_of, printed, run
from torch.multiprocessing.reductions import reduce_tensor

import treering
from treering import simulation


def spilled_bytes():
    return torch.cuda.memory_stats()["spilled_bytes.all.current"]


def check_a_spilled_tensor_works_and_goes_back_when_freed():
    filler, expected = block(1020 * MIB), torch.arange(4 * MIB, dtype=torch.int32)
    tensor = expected.cuda()
    assert spilled_bytes() == 16 * MIB
    assert torch.equal(tensor.clone().cpu(), expected)
    (spilled,) = torch.cuda.memory._snapshot()["spilled_blocks"]
    assert spilled["address"] == tensor.data_ptr()
    assert "has spilled" in error_of(RuntimeError, reduce_tensor, tensor)
    del filler, tensor
    _again = block(16 * MIB)
    assert spilled_bytes() == 0
    assert torch.cuda.memory_stats()["num_ooms"] == simulation.counters().violations == 0
    assert printed().count("treering: spilling") == 1


def check_past_the_limit_the_usual_error_says_so():
    _filler, _spilled = block(1000 * MIB), block(400 * MIB)
    text = error_of(torch.OutOfMemoryError, block, 200 * MIB)
    assert text.startswith("CUDA out of memory. Tried to allocate 200.00 MiB")
    assert "It could not spill to host memory: the spill limit" in text
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    block(100 * MIB)


def check_a_driver_without_host_pages_says_so():
    _filler = block(1000 * MIB)
    simulation.library().treering_sim_refuse_host_pages(True)
    assert "cannot map host pages" in error_of(torch.OutOfMemoryError, block, 100 * MIB)
    assert "spilling" not in printed()


def check_a_pool_does_not_spill():
    _filler, pool = block(1000 * MIB), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert "never spills" in error_of(torch.OutOfMemoryError, block, 100 * MIB)


def check_a_tensor_left_on_the_host_is_named():
    for step in range(12):
        if step == 4:
            _spike = block(1000 * MIB)
            _survivor = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")
            del _spike
        treering.step()
    (warning,) = treering.report()["warnings"]
    assert (warning["kind"], warning["figures"]) == ("left_on_host", {"bytes": 100 * MIB})
    assert warning["sites"][0]["source"].startswith("_survivor = ")


def check_a_result_that_lasts_into_the_next_step_is_not_named():
    for step in range(12):
        _spike = block(850 * MIB if step == 4 else 1)
        _result = block(100 * MIB)
        del _spike
        treering.step()
    report = treering.report()
    assert report["warnings"] == []
    assert report["spill"]["steps"] == [{"generation": 4, "bytes": 100 * MIB}]


def check_a_spill_on_another_thread_is_reported():
    _filler = block(1000 * MIB)
    thread = threading.Thread(target=block, args=[100 * MIB])
    thread.start()
    thread.join()
    assert treering.report()["spill"]["total_bytes"] == 100 * MIB
    assert printed().count("treering: spilling") == 1


def leak_until_it_spills():
    block(1)
    outputs = []
    while not spilled_bytes():
        assert "save a checkpoint" not in printed()
        treering.step()
        outputs.append(torch.empty(50 * MIB, dtype=torch.uint8, device="cuda"))
    text = " ".join(printed().split())
    assert "outputs[*]" in text
    assert "50.0 MiB per step" in text
    assert "save a checkpoint" in text
    return text


def check_a_leak_is_diagnosed_as_it_starts_to_spill():
    assert "because a leak has filled the device" in leak_until_it_spills()
    saved = [json.loads(path.read_text()) for path in Path().glob("report*.json")]
    assert "leak" in [report["spill"]["cause"] for report in saved if report["spill"]]


def check_no_early_warning_follows_the_diagnosis():
    outputs = []
    for _ in range(13):
        treering.step()
        working = [block(100 * MIB) for _ in range(6)]
        outputs.append(torch.empty(64 * MIB, dtype=torch.uint8, device="cuda"))
        del working
    before, _, after = printed().partition("save a checkpoint")
    assert ("Possible leak" in before, "Possible leak" in after) == (True, False)


def check_a_leak_is_diagnosed_after_an_innocent_spill():
    spike = [block(700 * MIB), block(400 * MIB)]
    spike.clear()
    assert "because the step is too large" in leak_until_it_spills()


run(globals())
