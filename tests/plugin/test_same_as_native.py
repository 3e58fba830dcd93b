"""Runs the drop-in suite on both allocators, and compares what each check returns."""

import json
import re
from pathlib import Path

import pytest

CHECKS = Path(__file__).resolve().parents[2] / "torch_plugin/treering/gpu_check/compatibility"
ONE_PROCESS = (
    "counters",
    "snapshots",
    "streams",
    "graphs",
    "pools",
    "legacy",
    "compiled",
    "sharing",
    "peers",
)
# Everything else must run on the simulator, given a recent enough PyTorch.
GPU_ONLY = {"ranks.nccl_in_a_graph", "ranks.nccl_registers_a_pool"}


def checks_in(*groups):
    names = [
        f"{group}.{name}"
        for group in groups
        for name in re.findall(r"^def check_(\w+)", (CHECKS / f"{group}.py").read_text(), re.M)
    ]
    return [name for name in names if name not in GPU_ONLY]


def compare(native, treering):
    assert "error" not in native, "on PyTorch's allocator:\n" + native["error"]
    assert "error" not in treering, treering["error"]
    assert treering == native
    if "skipped" in native:
        assert native["skipped"].startswith("needs PyTorch")
        pytest.skip(native["skipped"])


@pytest.fixture(scope="module")
def one_process(run_script):
    return [
        run_script(CHECKS, *ONE_PROCESS, allocator=allocator, options=["--sim-devices=2"]).json
        for allocator in ("native", "treering")
    ]


@pytest.fixture(scope="module")
def two_ranks(run_script):
    return [
        run_script(CHECKS, "ranks", allocator=allocator, options=["--sim-devices=2"], ranks=2)
        for allocator in ("native", "treering")
    ]


@pytest.mark.parametrize("name", checks_in(*ONE_PROCESS))
def test_one_process(one_process, name):
    compare(*(outcomes[name] for outcomes in one_process))


@pytest.mark.parametrize("name", checks_in("ranks"))
def test_two_ranks(two_ranks, name):
    # Which rank prints first is left to chance. In PyTorch 2.8, Gloo prints too.
    native, treering = (
        sorted((json.loads(line)[name] for line in re.findall(r"^{.*", run.stdout, re.M)), key=str)
        for run in two_ranks
    )
    assert len(treering) == 2
    for outcomes in zip(native, treering, strict=True):
        compare(*outcomes)


def test_each_rank_writes_its_own_report(two_ranks):
    reports = two_ranks[1].reports
    assert sorted(reports) == ["report.rank0.json", "report.rank1.json"]
    assert [report["allocator"] for report in reports.values()] == ["treering", "treering"]


def test_nccl_registration_is_mentioned_once_and_only_on_treering(two_ranks):
    assert [run.stderr.count("set NCCL_GRAPH_REGISTER=0") for run in two_ranks] == [0, 1]
