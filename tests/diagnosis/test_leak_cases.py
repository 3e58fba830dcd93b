"""Every script in tests/leak_cases gets its expected answer, on treering and in watch mode."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).resolve().parent.parent / "leak_cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
# Its spawned workers import the script again, so it has to be the real main module.
RUN_ALONE = "cuda_in_workers"
FORKED = sorted(EXPECTED.keys() - {RUN_ALONE})


@pytest.fixture(scope="module", params=["treering", "native"])
def allocator(request):
    return request.param


@pytest.fixture(scope="module")
def jobs(run_jobs, allocator):
    done = {}
    for size in sorted({EXPECTED[name].get("capacity", "8GiB") for name in FORKED}):
        names = (name for name in FORKED if EXPECTED[name].get("capacity", "8GiB") == size)
        done |= run_jobs(*(CASES / f"{name}.py" for name in names), allocator=allocator, size=size)
    return done


def test_every_script_has_an_expected_answer():
    assert {script.stem for script in CASES.glob("*.py")} == EXPECTED.keys()


@pytest.mark.parametrize("name", FORKED)
def test_case(jobs, name):
    job, expected = jobs[name], EXPECTED[name]
    assert job.status == ("capacity" in expected), job.stderr
    report = job.report
    assert (report["out_of_memory"] or {}).get("cause") == expected.get("oom_cause")
    assert (report["verdict"], report["missing"]) == (expected["verdict"], [])
    assert report["generations"] == expected.get("generations", report["generations"])
    if expected["verdict"] == "clean":
        assert report["findings"] == []
        assert job.warnings.keys() == {expected.get("warning")} - {None}
        assert "Possible leak" not in job.stderr
        return
    assert len(report["findings"]) == expected.get("findings", 1)
    finding = report["findings"][0]
    assert (expected["holder"] or "native code") in finding["holder"]
    assert any(word in finding["advice"] for word in expected.get("advice", [""]))
    assert finding["cause"] == expected["cause"]
    rate = pytest.approx(expected["bytes_per_iteration"], expected.get("rate_error", 0.02))
    assert finding["bytes_per_generation"] == rate
    site = finding["sites"][0]
    assert Path(site["file"]).name == f"{name}.py"
    assert (CASES / f"{name}.py").read_text().splitlines()[site["line"] - 1].endswith("# site")


def test_a_leak_is_announced_once_with_the_steps_left(jobs):
    job = jobs["view_pins_storage"]
    assert job.stderr.count("Possible leak") == 1
    (finding,) = job.report["findings"]
    assert finding["steps_left"] == pytest.approx(8 * 1024 / 4 - 150, 0.02)
    assert (finding["first_generation"], finding["last_generation"]) == (1, 150)
    assert ".clone()" in finding["advice"]


def test_growth_that_cannot_matter_is_not_announced(jobs):
    assert "Possible leak" not in jobs["epoch_loss_list"].stderr


def test_a_second_leak_has_its_own_start_line_and_holder(jobs):
    second = jobs["two_separate_leaks"].report["findings"][1]
    assert second["holder"] == "history['hard_examples'][*]"
    assert second["first_generation"] in (60, 61)
    assert second["bytes_per_generation"] == 128 * 256 * 4
    assert second["sites"][0]["source"].startswith("x = ")


def test_the_holder_comes_with_its_line_and_thread(jobs):
    (finding,) = jobs["writer_thread_keeps_images"].report["findings"]
    assert finding["holder_detail"] == "writer_thread_keeps_images.py:13, in thread writer"


def test_what_a_returned_function_held_is_still_shown(jobs):
    report = jobs["hidden_state_not_detached"].report
    (site,) = (
        site for site in report["live_sites"] if site["source"].startswith("hidden = torch.t")
    )
    assert site["live_bytes"] == 79 * 64 * 512 * 4
    assert report["cohorts"][-1]["last_generation"] >= 79
    assert report["cohorts"][5]["live_bytes"] == 4 * report["findings"][0]["bytes_per_generation"]


def test_the_timeline_shows_rings(jobs):
    timeline = jobs["dataset_caches_cuda"].report["timeline"]
    assert len({len(column) for column in timeline.values() if isinstance(column, list)}) == 1
    assert timeline["generation"] == list(range(151))
    assert timeline["bands"][-1][1:-1] == [timeline["band_generations"] << 20] * 18
    columns = zip(*(timeline[f"{name}_bytes"] for name in ("floor", "live", "peak")), strict=True)
    assert all(floor <= live <= peak for floor, live, peak in columns)


def test_cuda_in_spawned_workers_is_reported_by_the_main_process(run_script, allocator):
    run = run_script(CASES / f"{RUN_ALONE}.py", allocator=allocator)
    assert list(run.reports) == ["report.json"]
    assert (run.report["verdict"], run.report["generations"]) == ("clean", 120)
    (warning,) = run.report["warnings"]
    assert (warning["kind"], warning["figures"]) == (EXPECTED[RUN_ALONE]["warning"], {"workers": 2})
    assert warning["sites"][0]["source"].endswith('.to("cuda")')
    assert "num_workers=0" in warning["message"]
