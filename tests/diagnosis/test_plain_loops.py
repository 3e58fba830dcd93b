"""Loops that only allocate are counted, and growth outside any step is judged against time."""

import pytest

MIB = 1 << 20
COUNTED = [
    "serve",
    "tokens_within_requests",
    "batches_within_epochs",
    "after_making_weights",
    "in_a_thread",
    "in_an_event_loop",
    "with_rare_module_calls",
    "new_modules_that_die",
    "in_a_new_stretch",
]
NO_LEAK = {
    "loading_then_one_call": 1,
    "only_building": 0,
    "one_pass_over_layers": 1,
    "copy_after_training": 25,
}
POOLS = ["in_a_pool", "in_a_pool_with_a_module"]
TIMED = {"serving_after_training": 25, "by_recursion": 0, "in_the_background": 25}


@pytest.fixture(scope="module")
def reports(run_jobs):
    names = [*COUNTED, *NO_LEAK, *TIMED, *POOLS, "late_in_a_fast_loop"]
    jobs = run_jobs(*(f"plain_loops.py:{name}" for name in names))
    assert [job.stderr for job in jobs.values() if job.status or job.report["missing"]] == []
    return {name: jobs[f"plain_loops-{name}"].report for name in names}


@pytest.mark.parametrize("name", COUNTED)
def test_each_turn_is_a_step(reports, name):
    (finding,) = reports[name]["findings"]
    assert (reports[name]["verdict"], reports[name]["generations"]) == ("leak", 60)
    assert (finding["holder"], finding["bytes_per_generation"]) == ("kept[*]", MIB)
    assert finding["bytes_per_second"] is None


@pytest.mark.parametrize("name", POOLS)
def test_each_request_to_a_pool_is_about_one_step(reports, name):
    (finding,) = reports[name]["findings"]
    assert (finding["kind"], finding["holder"]) == ("leak", "kept[*]")
    assert reports[name]["generations"] == pytest.approx(60, abs=10)
    assert finding["bytes_per_generation"] == pytest.approx(MIB, 0.25)


def test_a_fast_loop_is_heard_again_when_it_starts_to_grow(reports):
    report = reports["late_in_a_fast_loop"]
    (finding,) = report["findings"]
    assert (report["generations"], finding["bytes_per_generation"]) == (20_000, MIB)
    assert finding["first_generation"] == pytest.approx(19_941, abs=8)


@pytest.mark.parametrize("name", NO_LEAK)
def test_set_up_and_copies_are_neither_steps_nor_leaks(reports, name):
    assert (reports[name]["findings"], reports[name]["generations"]) == ([], NO_LEAK[name])


@pytest.mark.parametrize("name", TIMED)
def test_growth_outside_steps_is_reported_against_time(reports, name):
    report = reports[name]
    (finding,) = report["findings"]
    assert (report["verdict"], report["generations"]) == ("leak", TIMED[name])
    assert "kept" in finding["holder"] and finding["steps_left"] is None
    assert finding["bytes_per_second"] > 0 and "per second" in report["summary"]
