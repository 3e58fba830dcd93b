"""`treering report --diff`."""

import pytest
from report_builders import MIB, SAMPLES, healthy, leaking, save

from treering import cli


@pytest.fixture
def diff(tmp_path, capsys):
    def run(*reports, status=0):
        files = [
            save(tmp_path, f"{index}.json", each) if isinstance(each, dict) else each
            for index, each in enumerate(reports)
        ]
        assert cli.main(["report", "--diff", *map(str, files)]) == status
        output = capsys.readouterr()
        return " ".join((output.err if status else output.out).split())

    return run


def with_peak(activations_mib, line=7, source="logits = head(x)"):
    site = {"file": "train.py", "line": line, "function": "step", "source": source}
    total_bytes = (100 + activations_mib) * MIB
    peak = {
        "categories": {"parameters": 100 * MIB, "activations": activations_mib * MIB},
        "sites": [{**site, "live_bytes": activations_mib * MIB}],
    }
    memory = {"peak_requested_bytes": total_bytes, "peak_reserved_bytes": total_bytes + 2 * MIB}
    return healthy(peak=peak, memory=memory)


def test_the_peak_changes_by_category_and_by_a_site_that_has_moved(diff):
    text = diff(with_peak(300), with_peak(100, line=12))
    assert "Peak: 400.0 MiB to 200.0 MiB (-200.0 MiB, -50.0%)." in text
    assert "Reserved 402.0 MiB to 202.0 MiB" in text
    assert "activations: 300.0 MiB to 100.0 MiB" in text
    assert "train.py:12 in step(): 300.0 MiB to 100.0 MiB" in text
    assert "parameters" not in text and "train.py:7" not in text


def test_a_mended_leak_shows_by_cause_and_site(diff):
    before = leaking()
    before["findings"][0]["cause"] = "container"
    text = diff(before, healthy(allocator="native"))
    assert "Growth: 2.0 MiB to 0 B per step" in text
    assert "leak, container: 2.0 MiB to 0 B" in text
    assert "train.py:41 in train(): 2.0 MiB to 0 B per step" in text
    assert "Allocator treering, then native" in text


def test_a_report_of_the_first_release_can_be_compared(diff):
    assert "By category Not known" in diff(SAMPLES / "format1_full.json", with_peak(100))


def test_ranks_are_represented_by_the_fullest(diff, tmp_path):
    for rank, size_mib in enumerate([100, 500, 200]):
        save(tmp_path, f"job.rank{rank}.json", with_peak(size_mib))
    assert "Peak: 600.0 MiB in both." in diff(tmp_path / "job.json", with_peak(500))


def test_the_users_text_stays_text(diff):
    text = diff(with_peak(1), with_peak(2, source="\x1b[2J"))
    assert "\\x1b[2J" in text and text.isprintable()


@pytest.mark.parametrize("count", [1, 3])
def test_it_takes_two_reports(diff, count):
    assert "--diff takes two reports" in diff(*[healthy()] * count, status=2)
