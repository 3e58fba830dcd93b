"""How the GPU check survives its probes, and the calls that the simulator cannot receive."""

import ctypes
import textwrap
import time
import types
from ctypes import POINTER, c_int, c_uint32, c_uint64, c_void_p

import pytest

from treering.gpu_check import commands, stage
from treering.gpu_check.outcomes import NotRun, outcome_of
from treering.gpu_check.probes import launcher, nvrtc, tensor_map
from treering.gpu_check.probes.driver import Driver

PROBE = """
    import os, signal
    from treering.gpu_check.outcomes import verdict
    from treering.gpu_check.probes.serving import serve

    def kill_the_probe():
        os.kill(os.getppid(), signal.SIGKILL)

    serve({
        "crashes": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "hangs": lambda: signal.setitimer(signal.ITIMER_REAL, 0.01) and signal.pause(),
        "passes": lambda: verdict(True),
        "kills_the_probe": kill_the_probe,
        "never_reached": lambda: verdict(True),
    })
"""


def test_a_crash_or_a_hang_costs_no_result_that_could_be_had(tmp_path, monkeypatch):
    (tmp_path / "rough").mkdir()
    (tmp_path / "rough" / "probe.py").write_text(textwrap.dedent(PROBE))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stage, "PROBES", "rough")
    outcomes = stage.Stage(time.monotonic() + 600).probe("probe", each_s=600)
    assert [name for name, each in outcomes.items() if each["status"] != "failed"] == ["passes"]
    assert "did not finish" in outcomes["hangs"]["reason"]
    assert "status -9" in outcomes["never_reached"]["reason"]


def test_a_command_that_is_stopped_has_hung_only_if_it_had_ample_time():
    ended = commands.run(["sleep", 600], timeout_s=0.1)
    assert isinstance(stage.Stage(0).error_of(ended), NotRun)
    assert "did not finish" in str(stage.Stage(0, late_means_hung=True).error_of(ended))


def driver_with(**functions):
    driver = object.__new__(Driver)
    driver.library = types.SimpleNamespace(**functions)
    return driver


def test_what_an_older_driver_cannot_be_asked_is_skipped():
    outcome = outcome_of(lambda: driver_with().call("cuCtxRecordEvent"))
    assert outcome == {"status": "skipped", "reason": "needs a driver that has cuCtxRecordEvent"}


def test_a_tensor_map_is_described_as_cuda_h_demands():
    received = []

    def encode(where, kind, rank, address, sizes, strides, tile, steps, *layout):
        received.extend([where % 128, kind, address, sizes[:rank], strides[: rank - 1]])
        received.extend([tile[:rank], steps[:rank], layout])
        return 0

    wide, narrow = POINTER(c_uint64), POINTER(c_uint32)
    parameters = c_void_p, c_int, c_uint32, c_void_p, wide, wide, narrow, narrow, *[c_int] * 4
    callback = ctypes.CFUNCTYPE(c_int, *parameters)(encode)
    untyped = ctypes.CFUNCTYPE(c_int)(ctypes.cast(callback, c_void_p).value)  # as from a CDLL
    tensor_map.of_matrix(driver_with(cuTensorMapEncodeTiled=untyped), 1 << 47, 64, row_words=160)
    assert received == [0, 2, 1 << 47, [160, 64], [640], [80, 32], [1, 1], (0, 0, 0, 0)]


@pytest.mark.parametrize(("capability", "has_tma"), [(75, False), (90, True)])
def test_the_kernels_compile_without_a_toolkit(capability, has_tma):
    image = nvrtc.compile_cubin(launcher.SOURCE, capability)
    assert b"chained_fill" in image
    assert (b"copy_by_tiles" in image) == has_tma
