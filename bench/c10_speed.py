"""Times one allocator through c10::Allocator, in a process that is on the simulator.

Usage: c10_speed.py ALLOCATOR THREADS BUILD_DIRECTORY. Prints `ready`, and then a line of JSON for
each request list that standard input names. treering is installed as for any job, ledger and sites
included. PyTorch's allocators run with no tool attached.
"""

import ctypes
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import treering
from treering import simulation
from treering.base import core

SOURCE = Path(__file__).with_suffix(".cpp")


class Timing(ctypes.Structure):
    _fields_ = (("pair_ns", ctypes.c_double), ("driver_calls", ctypes.c_uint64))


def compiled(directory: Path, torch_version: str) -> Path:
    from treering.plugin import build

    library = directory / f"c10_speed-{torch_version}.so"
    sources = (SOURCE, SOURCE.with_name("request_list.h"))
    if not library.exists() or any(s.stat().st_mtime > library.stat().st_mtime for s in sources):
        command = [os.environ.get("CXX", "c++"), *build.compile_flags(), "-O2", "-shared", "-fPIC"]
        subprocess.run([*command, str(SOURCE), "-o", str(library), *build.link_flags()], check=True)
    return library


def main() -> None:
    allocator, thread_count, directory = sys.argv[1:]
    if allocator == "expandable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    if allocator == "treering":
        treering.install()
    torch.empty(1, device="cuda")
    core.library()  # The shim's link flags name it.
    # Locks are cheaper in a process that has never had a second thread, and no job is one.
    threading.Thread().start()
    bench = ctypes.CDLL(str(compiled(Path(directory), torch.__version__))).bench_c10
    counter = ctypes.CFUNCTYPE(ctypes.c_uint64)
    bench.restype = Timing
    bench.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int, counter]
    print("ready", flush=True)
    for line in sys.stdin:
        requests = Path(line.rstrip("\n")).read_bytes()
        calls = counter(simulation.memory_call_count)
        timing = bench(requests, len(requests) // 16, int(thread_count), calls)
        torch.cuda.empty_cache()
        figures = {"pair_ns": timing.pair_ns, "driver_calls": timing.driver_calls}
        print(json.dumps(figures), flush=True)
    os._exit(0)  # A report on these requests would only be noise.


if __name__ == "__main__":
    main()
