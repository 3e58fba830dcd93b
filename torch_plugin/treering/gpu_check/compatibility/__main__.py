"""Scripts that must behave alike on PyTorch's allocator and on treering, on a GPU or simulated.

    treering run --allocator native torch_plugin/treering/gpu_check/compatibility GROUP...

A group is a module here. Each of its `check_*` functions asserts what must hold on any allocator,
and returns what must be equal between them. The last line printed is JSON: for every check one of
{"result": ...}, {"skipped": why} or {"error": traceback}.
"""

import importlib
import json
import sys
import traceback
from collections.abc import Callable

import support


def outcome(check: Callable[[], object]) -> dict[str, object]:
    try:
        violations_before = support.violations()
        result = check()
        support.settle()
        assert support.violations() == violations_before, support.first_violation()
    except support.Skipped as reason:
        return {"skipped": str(reason)}
    except Exception:
        return {"error": traceback.format_exc()}
    return {"result": result}


def main(groups: list[str]) -> None:
    outcomes = {}
    for group in groups:
        module_name, _, only = group.partition(".")
        for name, check in list(vars(importlib.import_module(module_name)).items()):
            short_name = name.removeprefix("check_")
            if name.startswith("check_") and only in ("", short_name):
                outcomes[f"{module_name}.{short_name}"] = outcome(check)
    # One write, because ranks share their output.
    sys.stdout.write(json.dumps(outcomes) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
