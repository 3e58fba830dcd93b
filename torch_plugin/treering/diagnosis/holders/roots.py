"""The variables that a search for holders starts from."""

import inspect
import os
import sys
import threading
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from treering.diagnosis.facts.evidence import Scope
from treering.diagnosis.introspect import objects
from treering.diagnosis.introspect.code_owner import CodeOwner, owner_of, stack
from treering.diagnosis.introspect.loops import line_that_updates
from treering.plugin.shim import Shim


@dataclass(frozen=True)
class Root:
    """The start of a path."""

    label: str
    scope: Scope
    code: CodeType | None = None
    variable: str = ""
    thread: str = ""
    is_namespace: bool = False

    def location(self) -> str:
        line = self.code and line_that_updates(self.code, self.variable)
        where = f"{os.path.basename(self.code.co_filename)}:{line}" if self.code and line else ""
        return ", ".join(filter(None, (where, self.thread and f"in thread {self.thread}")))


def local_root(code: CodeType, variable: str, thread: str = "") -> Root:
    scope = Scope.LOCAL if owner_of(code.co_filename) is CodeOwner.USER else Scope.LIBRARY_LOCAL
    return Root(f"{code.co_name}() local {variable}", scope, code, variable, thread)


@dataclass
class Roots:
    """In order of preference: the user's variables, libraries' locals, libraries' globals."""

    tiers: list[list[object]] = field(default_factory=lambda: [[], [], []])
    namespaces: list[object] = field(default_factory=list)
    by_id: dict[int, Root] = field(default_factory=dict)

    def add(self, tier: int, value: object, root: Root) -> None:
        self.tiers[tier].append(value)
        self.by_id.setdefault(id(value), root)

    def add_globals(self, namespace: dict[Any, Any], prefix: str, code: CodeType | None) -> None:
        self.namespaces.append(namespace)
        for name, value in objects.items(namespace):
            if type(name) is str and name != "__builtins__":
                self.add(0, value, Root(prefix + name, Scope.GLOBAL, code, name))


def _thread_names() -> dict[int | None, str]:
    described = (objects.instance_dict(thread) for thread in threading.enumerate())
    names = {thread.get("_ident"): str(thread.get("_name")) for thread in described}
    return {**names, threading.main_thread().ident: ""}


def gather(shim: Shim, *, with_library_globals: bool) -> Roots:
    roots = Roots()
    names = _thread_names()
    frames: list[tuple[FrameType, str]] = [
        (frame, names.get(thread, ""))
        for thread, innermost in sys._current_frames().items()
        for frame in stack(innermost)
    ]
    users = [pair for pair in frames if owner_of(pair[0].f_code.co_filename) is CodeOwner.USER]

    for frame, _ in users:
        if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            roots.add_globals(frame.f_globals, "", frame.f_code)
    library_namespaces = []
    for name, module in objects.items(sys.modules):
        namespace = objects.instance_dict(module)
        if type(name) is not str or name.partition(".")[0] == "treering":
            roots.namespaces.append(namespace)
        elif objects.is_users_namespace(namespace):
            roots.add_globals(namespace, "" if name.endswith("main__") else f"{name}.", None)
        else:
            library_namespaces.append((name, namespace))
    for frame, _ in users:
        roots.add_globals(frame.f_globals, "", None)  # of code that no module owns

    for tier, chosen in enumerate((users, frames)):
        for frame, thread in chosen:
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                for name, value in shim.frame_locals(frame).items():
                    roots.add(tier, value, local_root(frame.f_code, name, thread))
    for name, namespace in library_namespaces:
        roots.namespaces.append(namespace)
        if with_library_globals:
            roots.add(2, namespace, Root(name, Scope.GLOBAL, is_namespace=True))
    return roots
