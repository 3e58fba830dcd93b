"""`treering run` on jobs that use CUDA: their own settings, their children and their verdicts."""

import ctypes.util

import pytest

OWN_SETTINGS = """
    import json, os
    import torch
    import treering

    os.environ["CUDA_VISIBLE_DEVICES"] = "2"
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    treering.install(allocator="native", report="report-own.json")
    os.chdir("/")
    tensor = torch.ones(8, device="cuda")
    print(json.dumps(torch.cuda.device_count()))
"""
ONE_RANK_LEAKS = """
    import os
    import torch

    model = torch.nn.Linear(512, 512, device="cuda")
    loader = torch.utils.data.DataLoader(torch.ones(400, 512), batch_size=4, num_workers=1)
    outputs = []
    for batch in loader:
        output = model(batch.cuda())
        if os.environ["RANK"] == "1":
            outputs.append(output)
"""
SPAWNS = """
    import torch

    def work():
        torch.ones(1000, device="cuda")

    if __name__ == "__main__":
        child = torch.multiprocessing.get_context("spawn").Process(target=work)
        child.start()
        child.join()
        print(child.pid)
"""


def test_a_script_may_choose_its_devices_and_settings(run_script):
    run = run_script(OWN_SETTINGS, options=["--sim-devices=3", "--fail-on-leak"])
    assert run.json == 1
    assert {name: report["allocator"] for name, report in run.reports.items()} == {
        "report-own.json": "expandable"
    }


def test_ranks_report_but_their_launcher_and_workers_do_not(run_script, run_treering):
    run = run_script(ONE_RANK_LEAKS, ranks=2, options=["--fail-on-leak"], status=3)
    verdicts = {name: report["verdict"] for name, report in run.reports.items()}
    assert verdicts == {"report.rank0.json": "clean", "report.rank1.json": "leak"}
    assert run.stderr.count("  Peak  ") == 2
    assert "inconclusive" not in run.stderr
    merged = run_treering("report", "report.json", directory=run.directory)
    assert "rank 1 differs: its verdict is leak" in merged.stdout.splitlines()[0]


def test_a_spawned_child_reports_under_its_own_name(run_script):
    run = run_script(SPAWNS)
    assert [*run.reports] == [f"report.pid{run.json}.json"]
    assert run.reports[f"report.pid{run.json}.json"]["memory"]["peak_requested_bytes"] == 4000


def test_a_script_that_needs_values_is_told_so(run_script):
    source = """
        import torch
        import treering
        scores = torch.rand(1 << 20, device="cuda")
        print(scores, scores.mean())
        print(int(treering.report()["needed_values"]))
        best = scores[scores > 0.5][0]
    """
    run = run_script(source, status=1)
    assert run.json == 0, "printing a tensor does not count"
    assert run.report["needed_values"]
    assert "needs real tensor values" in run.stderr


@pytest.mark.skipif(not ctypes.util.find_library("jemalloc"), reason="jemalloc is not installed")
def test_jemalloc_is_preloaded(run_script):
    source = "from treering.base import core; print(core.host_heap_bytes())"
    assert run_script(source, options=["--jemalloc"]).json > 0
