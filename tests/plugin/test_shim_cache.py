"""The shim's cache. A script stands in for the compiler, which the other tests use for real."""

import multiprocessing
import os
import shutil

import pytest

from treering.plugin import build, toolchain

COMPILER = """#!/bin/sh
echo "$*" >> "$0.calls"
for last; do :; done
echo half > "$last"
sleep 0.2
{ending}
"""


@pytest.fixture
def use_compiler(tmp_path, monkeypatch):
    def use(name="fake++", ending='echo whole > "$last"'):
        path = tmp_path / name
        path.write_text(COMPILER.format(ending=ending))
        path.chmod(0o755)
        monkeypatch.setenv("CXX", str(path))
        calls = path.with_name(f"{name}.calls")
        calls.touch()
        return lambda: len(calls.read_text().splitlines())

    return use


def try_to_build(directory):
    try:
        return build.build(directory).read_text()
    except build.ShimUnavailable as error:
        return str(error)


def build_in_eight_ranks(directory):
    with multiprocessing.get_context("fork").Pool(8) as pool:
        return set(pool.map(try_to_build, [directory] * 8, chunksize=1))


def test_eight_ranks_compile_once_and_see_a_whole_library(use_compiler, tmp_path):
    count_calls = use_compiler()
    assert build_in_eight_ranks(tmp_path / "new" / "cache") == {"whole\n"}
    assert count_calls() == 3  # two units and the link


def test_a_failure_names_its_log_and_leaves_no_library(use_compiler, tmp_path):
    use_compiler(ending="echo 'error: no such member'; exit 1")
    (message,) = build_in_eight_ranks(tmp_path / "cache")
    (log,) = (tmp_path / "cache").glob("*.log")
    assert str(log) in message and "no such member" in log.read_text()
    assert not list((tmp_path / "cache").glob("*.*o"))


def test_a_jobs_children_do_not_repeat_its_failure_but_a_new_job_does(
    use_compiler, tmp_path, monkeypatch
):
    monkeypatch.setenv(build._FAILED_LOG, "")
    count_calls = use_compiler(ending="exit 1")
    message = try_to_build(tmp_path / "cache")
    calls = count_calls()
    assert (build_in_eight_ranks(tmp_path / "cache"), count_calls()) == ({message}, calls)
    monkeypatch.setenv(build._FAILED_LOG, "")
    assert try_to_build(tmp_path / "cache") == message and count_calls() > calls


def test_other_sources_pytorch_or_compiler_make_another_library(
    use_compiler, tmp_path, monkeypatch
):
    sources = shutil.copytree(toolchain.SOURCES, tmp_path / "csrc")
    count_calls = use_compiler()
    libraries = [build.build(tmp_path)]
    monkeypatch.setattr(toolchain, "SOURCES", sources)
    assert build.build(tmp_path) == libraries[0]
    with (sources / "pools.cpp").open("a") as file:
        file.write("\n")
    libraries.append(build.build(tmp_path))
    assert count_calls() == 5  # the other unit was kept
    monkeypatch.setattr("torch.version.git_version", "another")
    libraries.append(build.build(tmp_path))
    use_compiler("other++")
    libraries.append(build.build(tmp_path))
    assert len(set(libraries)) == 4


def test_a_library_built_ahead_needs_no_compiler_and_no_writing(
    use_compiler, tmp_path, monkeypatch
):
    use_compiler()
    library = build.build(tmp_path / "image")
    files = set(library.parent.iterdir())
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    assert build.build(library.parent) == library
    assert set(library.parent.iterdir()) == files
    assert "Install g++" in try_to_build(tmp_path / "elsewhere")


def test_an_unwritable_cache_gives_way_to_a_private_temporary_one(
    use_compiler, tmp_path, monkeypatch
):
    use_compiler()
    (tmp_path / "file").touch()
    monkeypatch.setenv("TREERING_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    temporary = tmp_path / f"treering-{os.getuid()}"
    assert build._build_anywhere().parent == temporary
    temporary.chmod(0o777)
    with pytest.raises(build.ShimUnavailable, match="Set TREERING_CACHE_DIR"):
        build._build_anywhere()


def test_missing_headers_name_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "_cuda_candidates", lambda major: [tmp_path])
    with pytest.raises(build.ShimUnavailable, match=r"pip install .*nvidia-cuda-runtime"):
        build.compile_flags()
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    with pytest.raises(build.ShimUnavailable, match=r"Install python3\.\d+-dev"):
        build.compile_flags()


@pytest.fixture
def conda_prefix(tmp_path, monkeypatch):
    """A PyTorch whose headers and libraries are the environment's, and that says so if asked."""
    package = tmp_path / "site-packages" / "torch"
    (package / "utils").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "utils" / "cpp_extension.py").write_text(
        f"include_paths = lambda: {[str(package / 'include'), str(tmp_path / 'include')]}\n"
        f"library_paths = lambda: {[str(tmp_path / 'lib')]}\n"
    )
    for kind in ("include", "lib"):
        (tmp_path / kind).symlink_to(toolchain._TORCH / kind)
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta" / "libtorch-2.10.0-cuda.json").touch()
    monkeypatch.setattr(toolchain, "_TORCH", package)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr("sys.base_prefix", str(tmp_path))
    toolchain._directories_named_by_pytorch.cache_clear()
    yield tmp_path
    toolchain._directories_named_by_pytorch.cache_clear()


def test_pytorch_is_asked_for_what_its_package_lacks(conda_prefix):
    flags = build.compile_flags()
    assert f"-isystem{conda_prefix / 'include'}" in flags
    assert any(flag.startswith("-DTORCH_HAS_") for flag in flags)
    assert f"-L{conda_prefix / 'lib'}" in build.link_flags()


def test_a_conda_environment_is_told_its_own_packages(conda_prefix, monkeypatch):
    monkeypatch.setattr(toolchain, "_cuda_candidates", lambda major: [])
    with pytest.raises(build.ShimUnavailable, match=r"conda install .*cuda-cudart-dev"):
        build.compile_flags()


def test_headers_that_are_nowhere_are_named_with_the_places_tried(conda_prefix):
    (conda_prefix / "include").unlink()
    with pytest.raises(build.ShimUnavailable, match=f"CUDACachingAllocator.h .*{conda_prefix}"):
        build.compile_flags()
