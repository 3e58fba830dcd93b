"""The methods that only C++ callers reach: cuDNN's cacheInfo, NCCL's trackers, and raw blocks."""

import subprocess
from pathlib import Path

import pytest

from treering.base import core
from treering.plugin import build, toolchain

HERE = Path(__file__).resolve().parent
SCRIPT = """
    import ctypes, json, sys, torch
    from ctypes import c_size_t, c_void_p

    torch.cuda.init()
    probe = ctypes.CDLL(sys.argv[1])
    probe.largest_workspace.restype, probe.raw_copy_of.restype = c_size_t, c_void_p
    probe.lies_in_its_base_allocation.restype = ctypes.c_bool
    probe.attach_tracker.restype = ctypes.POINTER(ctypes.c_int)
    counts = probe.attach_tracker()

    kept = torch.empty(1000, dtype=torch.uint8, device="cuda")
    pointer, size = c_void_p(kept.data_ptr()), c_size_t(len(kept))
    facts = {"base": probe.lies_in_its_base_allocation(pointer, size)}
    copy = probe.raw_copy_of(pointer, size)
    facts["allocated"] = torch.cuda.memory_allocated()
    probe.raw_free(c_void_p(copy))
    facts["tracked"] = counts[:3]

    # First the driver has the most to offer, and then the cache.
    facts["workspace_mib"] = []
    for _ in range(2):
        workspace_bytes = probe.largest_workspace()
        torch.empty(workspace_bytes * 3 // 4, dtype=torch.uint8, device="cuda")
        facts["workspace_mib"].append(round(workspace_bytes / 2**26) * 64)
    print(json.dumps(facts))
"""


def compile_library(source, library, *more_flags):
    flags = [*build.compile_flags(), "-O0", *build.link_flags(), *more_flags]
    subprocess.run([*toolchain.compiler(), source, *flags, "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    library = tmp_path_factory.mktemp("probe") / "probe.so"
    return compile_library(HERE / "interface_probe.cpp", library)


def test_cpp_callers_get_what_pytorchs_allocator_gives(run_script, probe):
    expected = {"base": True, "allocated": 2048, "tracked": [2, 1, 1], "workspace_mib": [1024, 768]}
    for allocator in ("native", "treering"):
        assert run_script(SCRIPT, probe, allocator=allocator, size="1GiB").json == expected


def test_a_request_keeps_its_pool_while_another_thread_deletes_it(run_script, probe):
    script = """
        import ctypes, json, sys, threading, torch

        pools = [torch.cuda.MemPool()]
        pool_id = pools[0].id
        torch._C._cuda_beginAllocateToPool(0, pool_id)  # for every thread

        def delete_pool():
            torch._C._cuda_endAllocateToPool(0, pool_id)
            torch._C._cuda_releasePool(0, pool_id)
            pools.clear()

        @ctypes.CFUNCTYPE(None)
        def interruption():
            thread = threading.Thread(target=delete_pool)
            thread.start()
            thread.join()

        ctypes.CDLL(sys.argv[1]).interrupt_next_request(interruption)
        tensor = torch.arange(3).cuda()
        torch.cuda.empty_cache()
        in_pool = {s["segment_pool_id"] == pool_id for s in torch.cuda.memory_snapshot()}
        facts = [len(pools), list(in_pool), tensor.cpu().tolist()]
        del tensor
        torch.cuda.empty_cache()
        print(json.dumps([*facts, torch.cuda.memory_reserved()]))
    """
    assert run_script(script, probe).json == [0, [True], [0, 1, 2], 0]


def test_the_manuals_stock_example_works(run_python, tmp_path):
    manual = (HERE.parents[1] / "docs" / "compatibility.md").read_text()
    example = manual.partition("```cpp\n")[2].partition("```")[0]
    source = tmp_path / "example.cpp"
    source.write_text(example + "static const int at_load = (use_treering(), 0);\n")
    flags = "-ltreering_stock", f"-Wl,-rpath,{core.LIBRARY_DIRECTORY}"
    script = """
        import ctypes, sys, torch
        ctypes.CDLL(sys.argv[1])
        print(torch.cuda.get_allocator_backend(), torch.arange(3).cuda().cpu().tolist())
        try:
            torch.empty(1 << 40, device="cuda")
        except torch.OutOfMemoryError:
            print("too large")
    """
    run = run_python(script, compile_library(source, tmp_path / "example.so", *flags))
    assert run.stdout == "pluggable [0, 1, 2]\ntoo large\n"
