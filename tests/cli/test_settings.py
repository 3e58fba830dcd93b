"""One spelling across arguments, flags and variables."""

import dataclasses
import os

import pytest

from treering.base import job, settings
from treering.base.errors import SettingError
from treering.base.units import format_size, parse_size
from treering.cli.parser import Parser


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def flags(*words):
    parser = Parser("run", "")
    parser.add_settings(settings.DEFINITIONS)
    return parser.chosen_settings(parser.read(words))


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [
        ("80GiB", 80 << 30),
        ("1.5 gib", 3 << 29),
        ("24G", 24 << 30),
        ("16Gi", 16 << 30),
        ("24GB", 24 * 10**9),
        ("512MiB", 512 << 20),
        ("1048576", 1 << 20),
        ("1048576B", 1 << 20),
    ],
)
def test_sizes_are_read_with_their_unit(text, size_bytes):
    assert parse_size(text) == size_bytes


@pytest.mark.parametrize("text", ["", "GiB", "-1GiB", "1,5GiB", "12XB", "nan", "1e400", "0", "80"])
def test_a_malformed_device_size_is_refused(text):
    with pytest.raises(SettingError, match="--simulate cannot be"):
        flags(f"--simulate={text}")


def test_sizes_are_written_in_the_largest_unit_that_fits():
    written = [format_size(size) for size in (0, 1023, 1024, (1 << 20) - 1, 48 << 20, 1 << 55)]
    assert written == ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "48.0 MiB", "32768.0 TiB"]


def test_every_setting_is_defined():
    assert {field.name for field in dataclasses.fields(settings.Settings)} == {
        *settings.DEFINITIONS
    }


def test_argument_flag_and_variable_mean_the_same():
    assert flags("--no-shared-pages") == settings.from_arguments({"shared_pages": False})
    os.environ["TREERING_SHARED_PAGES"] = "off"
    assert settings.current().shared_pages is False


def test_a_flag_beats_a_variable_and_reaches_children():
    os.environ["TREERING_ALLOCATOR"] = "native"
    assert settings.apply(flags("--allocator", "expandable")).allocator == "expandable"
    assert os.environ["TREERING_ALLOCATOR"] == "expandable"


def test_a_relative_path_stays_put_when_the_script_changes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.environ["TREERING_REPORT"] = "r.json"
    settings.apply({})
    monkeypatch.chdir("/")
    assert settings.current().report == tmp_path / "r.json"


def test_a_misspelling_suggests_the_nearest_name():
    with pytest.raises(SettingError, match=r"did you mean --fail-on-leak\?"):
        flags("--fail-on-leaks")
    with pytest.raises(SettingError, match=r"did you mean native\?"):
        flags("--allocator=nativ")
    with pytest.raises(SettingError, match=r"did you mean stitching\?"):
        settings.from_arguments({"stiching": False})
    os.environ["TREERING_REPROT"] = "r.json"
    with pytest.raises(SettingError, match=r"did you mean TREERING_REPORT\?"):
        settings.apply({})


def test_another_tools_variable_only_warns():
    os.environ["TREERING_SERVICE_HOST"] = "10.0.0.1"
    with pytest.warns(UserWarning, match="TREERING_SERVICE_HOST is not a treering setting"):
        settings.apply({})


def test_install_refuses_what_only_the_launcher_can_do():
    with pytest.raises(SettingError, match="treering run --simulate"):
        settings.from_arguments({"simulate": "24GiB"})
    with pytest.raises(SettingError, match="report cannot be True"):
        settings.from_arguments({"report": True})


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "r.json"),
        ({"RANK": "0", "WORLD_SIZE": "1"}, "r.json"),
        ({"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4"}, "r.rank3.json"),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "2"}, "r.rank1.json"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, "r.json"),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, "r.rank5.json"),
        ({"_TREERING_FIRST_PID": "0"}, "r.pid{pid}.json"),
    ],
)
def test_each_process_has_a_file_of_its_own(variables, name, tmp_path):
    os.environ.update(variables)
    assert job.own_path(tmp_path / "r.json") == tmp_path / name.format(pid=os.getpid())
