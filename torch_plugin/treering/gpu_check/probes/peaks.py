"""The peaks of the workloads' first steps on PyTorch's allocator, and what the device is."""

import functools
import importlib
import itertools
from collections.abc import Callable

import torch

from treering.gpu_check.outcomes import Outcome, measured
from treering.gpu_check.probes.driver import lack_of_memory
from treering.gpu_check.probes.serving import chosen_checks, serve
from treering.gpu_check.probes.workloads import WORKLOADS, Steps

STEPS = 4


def describe_device() -> Outcome:
    device = torch.cuda.get_device_properties(0)
    return measured(
        name=device.name,
        capability=[device.major, device.minor],
        multiprocessors=device.multi_processor_count,
        total_bytes=device.total_memory,
    )


def measure(job: Callable[[], Steps]) -> Outcome:
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    steps = job()
    try:
        for _ in itertools.islice(steps, 1 + STEPS):
            pass
    except torch.OutOfMemoryError:
        raise lack_of_memory(free_bytes, total_bytes) from None
    torch.cuda.synchronize()
    return measured(
        allocated=torch.cuda.max_memory_allocated(),
        reserved=torch.cuda.max_memory_reserved(),
        outside=total_bytes - torch.cuda.mem_get_info()[0] - torch.cuda.memory_reserved(),
    )


if __name__ == "__main__":
    if len(chosen_checks()) != 2:
        importlib.import_module("torch._dynamo")  # Each job's optimizer would import it again.
    jobs = {job.__name__: functools.partial(measure, job) for job in WORKLOADS}
    serve({"device": describe_device, **jobs})
