"""A leak among objects that record any call of their code. Prints what diagnosis disturbed."""

import gc
import json
import random
import warnings
import weakref

import numpy
import torch
from torch import nn

import treering

calls = []
is_job_running = True


def noted(name):
    def method(*arguments):
        if not is_job_running:
            calls.append(name)
        raise AttributeError(name)

    return method


SPECIAL = ("getattr", "repr", "str", "eq", "len", "iter", "bool", "getitem", "instancecheck")
TRAPS = {f"__{name}__": noted(name) for name in SPECIAL} | {"__hash__": object.__hash__}
PROPERTIES = {name: property(noted(name)) for name in ("__class__", "__dict__", "__name__")}
Meta = type(
    "Meta", (type,), {**TRAPS, "__hash__": noted("hash"), "__name__": PROPERTIES["__name__"]}
)
Base = type("Base", (), {})
Box = Meta("Box", (Base,), TRAPS | PROPERTIES)
Sequence = Meta("Sequence", (list,), TRAPS)
Mapping = Meta("Mapping", (dict,), {**TRAPS, "items": noted("items")})


class Spy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if not is_job_running:
            calls.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


def unpack(packed):
    calls.append("unpack")
    return packed


def random_states():
    cuda = torch.cuda.get_rng_state().tolist()
    return (
        random.getstate(),
        numpy.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        cuda,
    )


def main():
    global is_job_running
    weight = nn.Parameter(torch.empty(256, 256, device="cuda"))
    box, sequence = Box(), Sequence()
    box.kept = Mapping({Box(): sequence})
    total = 0
    del sequence
    kept_alive = 0
    before = random_states()
    for _ in range(60):
        temporary = torch.empty(64, 256, device="cuda")
        next(iter(dict.values(box.kept))).append((temporary * 2).as_subclass(Spy))
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, unpack):
            total = total + (temporary.cos() @ weight).sum()
        reference = weakref.ref(temporary)
        is_job_running = False
        treering.step()
        is_job_running = True
        del temporary
        kept_alive += reference() is not None
    is_job_running = False
    treering.report()
    is_job_running = True
    return {"kept_alive": kept_alive, "same_random_state": random_states() == before}


gc.disable()  # Anything that diagnosis left in a cycle would stay.
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    result = main()
warned = [str(warning.message) for warning in caught]
print(json.dumps({**result, "calls": calls, "warnings": warned, "collects": gc.isenabled()}))
