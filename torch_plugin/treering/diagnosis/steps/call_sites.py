"""Says where a call stands among the job's loops."""

import inspect
import itertools
import sys
from types import FrameType

from treering.diagnosis.introspect.code_owner import CodeOwner, owner_of, stack
from treering.diagnosis.introspect.loops import loop_ranges
from treering.diagnosis.steps.step_detector import CallSite

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# Compilers and tracers call modules too, on fake tensors.
_TRACERS = (
    "/torch/_dynamo/convert_frame.py",
    "/torch/_inductor/compile_fx.py",
    "/torch/export/",
    "/torch/fx/_symbolic_trace.py",
    "/torch/jit/_trace.py",
)


def _call_in_source(frame: FrameType) -> tuple[object, ...]:
    """Unlike the frame's offset, this stays the same when the interpreter specialises the call."""
    code = frame.f_code
    if sys.version_info >= (3, 11):
        spans = itertools.islice(code.co_positions(), frame.f_lasti // 2, None)
        return code.co_filename, next(spans, None)
    return code.co_filename, frame.f_lineno, frame.f_lasti


def call_site_of(frame: FrameType) -> CallSite | None:
    """Where the frame stands among the job's loops, or None if it is being traced."""
    frames = stack(frame)
    files = [each.f_code.co_filename for each in frames]
    if any(tracer in file for file in files for tracer in _TRACERS):
        return None
    # Whatever runs the user's code, such as pytest or a notebook, has loops of its own.
    first = next((n for n, file in enumerate(files) if owner_of(file) is CodeOwner.USER), 0)
    # A generator's loop turns with the loop that consumes it.
    loops = [
        (each.f_code, loop.start)
        for each in frames[first:]
        if not each.f_code.co_flags & _RESUMABLE
        for loop in loop_ranges(each.f_code)
        if each.f_lasti in loop
    ]
    return CallSite(
        hash(tuple(map(_call_in_source, frames))),
        tuple(hash((code.co_filename, code.co_firstlineno, start)) for code, start in loops),
        in_library=bool(loops) and owner_of(loops[-1][0].co_filename) is not CodeOwner.USER,
    )
