"""Spells a chain of references the way the user would write it: `dataset.batches[*]['graph']`."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import (
    AsyncGeneratorType,
    CellType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    TracebackType,
)
from typing import Any, NamedTuple

import torch

from treering.diagnosis.facts.evidence import Purpose, Scope
from treering.diagnosis.holders.roots import Root, Roots, local_root
from treering.diagnosis.introspect import loops, objects
from treering.plugin.shim import Shim
from treering.plugin.torch_private import modules
from treering.reports.schema import Cause

ANY_ELEMENT = "[*]"
_MOST_STEPS = 16
_LONGEST_KEY = 40
_LRU_CACHE: Any = type(functools.cache(len))
_FRAME_ATTRIBUTES: list[tuple[type, str]] = [
    (GeneratorType, "gi_frame"),
    (CoroutineType, "cr_frame"),
    (AsyncGeneratorType, "ag_frame"),
]


class Step(NamedTuple):
    """One visible link of a path, between two objects of the search."""

    text: str
    parent: int
    child: int
    is_element: bool = False
    fullness: float | None = None


@dataclass(frozen=True)
class Path:
    """A path to one object, and what it passes through."""

    root: Root
    steps: tuple[Step, ...] = ()
    cause: Cause | None = None
    purpose: Purpose | None = None
    optimizer: int | None = None
    """The id of the optimizer whose state it leads into."""
    passes_users_object: bool = False
    is_namespace: bool = False
    """Whether it ends at a dictionary whose keys are written as attributes."""
    names: Mapping[int, str] | None = None
    """If it ends at a function's cells or defaults, their text by id."""

    @property
    def last_name(self) -> str:
        """The last variable or attribute on the path."""
        texts = (step.text for step in reversed(self.steps) if step.text[0] == ".")
        return next(texts, self.root.variable).rpartition(".")[2]


def _attribute_text(name: str) -> str:
    return f"[{name}]" if name.isdecimal() else f".{name}"


def _key_text(key: object) -> str:
    if type(key) is str and len(key) <= _LONGEST_KEY:
        return f"[{key!r}]"
    return f"[{key}]" if type(key) is int and abs(key) < 10**_LONGEST_KEY else ANY_ELEMENT


def _fullness(container: Any) -> float | None:
    length = limit = None
    if objects.is_a(container, collections.deque):
        deque: Any = collections.deque
        length, limit = deque.__len__(container), deque.maxlen.__get__(container)
    elif type(container) is _LRU_CACHE:
        _, _, limit, length = _LRU_CACHE.cache_info(container)
    return length / limit if length and limit else None


def _function_names(function: FunctionType, child: object) -> dict[int, str] | None:
    code = function.__code__
    if child is function.__closure__:
        cells = zip(function.__closure__ or (), code.co_freevars, strict=False)
        return {id(cell): f".<closure>.{name}" for cell, name in cells}
    if child is function.__defaults__:
        parameters = reversed(code.co_varnames[: code.co_argcount])
        defaults = zip(reversed(function.__defaults__ or ()), parameters, strict=False)
        return {id(value): f".<default>.{name}" for value, name in defaults}
    return None


class Paths:
    """Paths to the objects of one search. `parents` is as the shim's `reach` returns it."""

    def __init__(
        self, shim: Shim, roots: Roots, found: Sequence[Any], parents: Sequence[int]
    ) -> None:
        self._shim, self._roots, self._found, self._parents = shim, roots, found, parents
        self._routes: dict[int, Path] = {}
        self._keys: dict[int, dict[int, object]] = {}

    def to(self, index: int) -> Path:
        unknown = []
        while index >= 0 and index not in self._routes:
            unknown.append(index)
            index = self._parents[index]
        for index in reversed(unknown):
            parent = self._parents[index]
            path = self._start(index) if parent < 0 else self._extend(parent, index)
            self._routes[index] = self._passing(path, self._found[index])
        return self._routes[index]

    def to_gradient(self, index: int) -> Path:
        path = self.to(index)
        return replace(path, steps=(*path.steps, Step(".grad", index, index)))

    def is_native(self, index: int) -> bool:
        """Whether it is a root that no variable names."""
        return self._parents[index] == -1 - len(self._roots.tiers)

    def is_overwritten_each_turn(self, index: int) -> bool:
        """Whether it is in a loop's variable that carries nothing over from the turn before."""
        if self._parents[index] >= 0 and type(self._found[self._parents[index]]) is tuple:
            index = self._parents[index]
        root = self._roots.by_id.get(id(self._found[index]))
        return bool(root and root.code and loops.is_overwritten(root.code, root.variable))

    def _start(self, index: int) -> Path:
        value, tier = self._found[index], -1 - self._parents[index]
        if tier < len(self._roots.tiers):
            root = self._roots.by_id[id(value)]
            return Path(root, is_namespace=root.is_namespace)
        if tier > len(self._roots.tiers):
            return Path(Root("a reference cycle", Scope.NONE), cause="reference_cycle")
        if objects.is_a(value, torch.Tensor):
            return Path(Root("native code", Scope.NONE), cause="native")
        if objects.is_a(value, type):
            return Path(Root(objects.class_name(value), Scope.GLOBAL))
        return Path(Root(f"<unnamed {objects.class_name(type(value))}>", Scope.NONE))

    def _passing(self, path: Path, value: object) -> Path:
        kind = type(value)
        if objects.module_name(kind) == "transformers.cache_utils":
            return replace(path, purpose=Purpose.DECODING_CACHE)
        if objects.is_a(value, torch.utils.data.Dataset):
            path = replace(path, purpose=Purpose.DATASET)
        if kind is TracebackType:
            return replace(path, cause="traceback")
        if kind is _LRU_CACHE:
            return replace(path, cause="cache")
        if not path.passes_users_object and objects.is_users_class(kind):
            return replace(path, passes_users_object=True)
        return path

    def _extend(self, parent: int, child: int) -> Path:
        before = self._routes[parent]
        path = replace(before, is_namespace=False, names=None)
        holder, held = self._found[parent], self._found[child]
        if len(path.steps) >= _MOST_STEPS or type(held) is TracebackType is type(holder):
            return path

        def followed_by(text: str, is_element: bool = False) -> Path:
            step = Step(text, parent, child, is_element, _fullness(holder) if is_element else None)
            return replace(path, steps=(*path.steps, step))

        if before.names is not None:
            return followed_by(before.names.get(id(held), ANY_ELEMENT))
        if type(holder) is FunctionType and (names := _function_names(holder, held)):
            return replace(path, names=names)
        if (frame := self._frame_of(holder)) is not None:
            name = self._variable_name(frame, held)
            if name is None:
                return path
            root = local_root(frame.f_code, name)
            # An exception that is on its way up has the only references to the frames it left.
            is_unwinding = path.root.scope is Scope.NONE and path.cause != "reference_cycle"
            return Path(root) if is_unwinding else followed_by(f".<{root.label}>")
        if objects.is_a(holder, dict) and id(held) in (keys := self._keys_of(parent)):
            key = keys[id(held)]
            if before.is_namespace and type(key) is str:
                return self._by_attribute(followed_by(_attribute_text(key)), parent, key)
            return followed_by(_key_text(key), is_element=True)
        if type(held) is dict and objects.is_a(holder, type):
            return replace(path, is_namespace=True)
        if held is objects.instance_dict(holder):
            return replace(path, is_namespace=True)
        if type(holder) is TracebackType or type(holder) is CellType or held is type(holder):
            return path
        for name, value in objects.attributes(holder):
            if value is held:
                return self._by_attribute(followed_by(f".{name}"), parent, name)
        if type(holder) is _LRU_CACHE:
            return path if type(held) is dict else followed_by(ANY_ELEMENT, is_element=True)
        containers = (list, tuple, dict, set, frozenset, collections.deque)
        if any(objects.is_a(holder, kind) for kind in containers):
            return followed_by(ANY_ELEMENT, is_element=True)
        return path

    def _by_attribute(self, path: Path, parent: int, name: str) -> Path:
        """Recognises the attributes that mean something to PyTorch."""
        owner = self._found[parent]
        if type(owner) is dict and self._parents[parent] >= 0:
            owner = self._found[self._parents[parent]]
        if objects.is_a(owner, torch.nn.Module) and name in modules.MEMBERS:
            return replace(path, steps=path.steps[:-1], is_namespace=True)
        if objects.is_a(owner, torch.optim.Optimizer) and name == "state":
            return replace(path, purpose=Purpose.MODEL_STATE, optimizer=id(owner))
        if modules.holds_hooks(name):
            return replace(path, cause="hook")
        return path

    def _keys_of(self, index: int) -> dict[int, object]:
        if index not in self._keys:
            self._keys[index] = {id(value): key for key, value in objects.items(self._found[index])}
        return self._keys[index]

    def _frame_of(self, value: object) -> FrameType | None:
        if type(value) is FrameType:
            return value
        names = (name for kind, name in _FRAME_ATTRIBUTES if type(value) is kind)
        frame: FrameType | None = next((getattr(value, name) for name in names), None)
        return frame

    def _variable_name(self, frame: FrameType, held: object) -> str | None:
        if type(held) is CellType:
            held = held.cell_contents
        variables: dict[str, object] = self._shim.frame_locals(frame)
        return next((name for name, value in variables.items() if value is held), None)
