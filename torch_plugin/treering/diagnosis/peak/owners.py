"""The job's modules and optimizers: their names, and which blocks they hold."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from treering.diagnosis.introspect import modules, objects, tensors
from treering.diagnosis.peak.facts import Model, Trait
from treering.plugin.torch_private.modules import BUFFERS, CHILDREN, PARAMETERS
from treering.plugin.torch_private.tensors import LOCAL_SHARD

_LEAST_PRUNED_OWNERS = 64
_MOST_PATHS = 1 << 17
# A vocabulary has many more words than a vector has numbers. A table of positions does not.
_LEAST_WORDS_PER_DIMENSION = 3


def _values(dictionary: object) -> list[Any]:
    return [value for _, value in objects.items(dictionary)]


def _descendants(roots: Iterable[object]) -> Iterator[tuple[str, object, dict[Any, Any]]]:
    """Each one's path and attributes. A module that is a root and a child too comes as both."""
    pending = [("", root) for root in roots]
    seen: set[int] = set()
    for path, module in pending:
        attributes = objects.instance_dict(module)
        yield path, module, attributes
        for name, child in objects.items(attributes.get(CHILDREN)):
            if child is not None and type(name) is str and id(child) not in seen:
                seen.add(id(child))
                pending.append((f"{path}.{name}" if path else name, child))


def _addresses(candidates: Iterable[Any]) -> list[int]:
    """A distributed tensor's memory is that of its shard."""
    plain = torch.Tensor, torch.nn.Parameter
    return [
        extent.block_address
        for each in candidates
        for extent in tensors.extents(
            each
            if type(each) is plain[0] or type(each) is plain[1]
            else objects.instance_dict(each).get(LOCAL_SHARD, each)
        )
    ]


def _whole_number(attributes: dict[Any, Any], name: str) -> int:
    value = attributes.get(name)
    return value if type(value) is int else 0


class Owners:
    """Keeps none of them alive."""

    def __init__(self) -> None:
        self.model = Model()
        self._owners: dict[int, weakref.ref[Any]] = {}
        self._prune_at_count = _LEAST_PRUNED_OWNERS

    def adopt(self, owner: object) -> bool:
        """False if it is known. A dead owner's id may have passed to a new one."""
        known = self._owners.get(id(owner))
        if known is not None and known() is owner:
            return False
        if len(self._owners) >= self._prune_at_count:
            self._owners = {key: ref for key, ref in self._owners.items() if ref() is not None}
            self._prune_at_count = max(_LEAST_PRUNED_OWNERS, 2 * len(self._owners))
        self._owners[id(owner)] = weakref.ref(owner)
        return True

    def living(self) -> list[Any]:
        return [owner for ref in self._owners.values() if (owner := ref()) is not None]

    def survey(self, owners: list[Any]) -> dict[Trait, list[int]]:
        """Adds them to the model, and returns the addresses of their blocks."""
        optimizers = [each for each in owners if objects.is_a(each, torch.optim.Optimizer)]
        roots = [each for each in owners if objects.is_a(each, torch.nn.Module)]
        members = list(_descendants(roots))
        self._name(members)
        parameters = modules.parameters(roots, optimizers)
        buffers = [
            each for _, _, attributes in members for each in _values(attributes.get(BUFFERS))
        ]
        if optimizers:
            defaults = (objects.instance_dict(each).get("defaults") for each in optimizers)
            self.model.has_optimizer = True
            self.model.can_fuse = all("fused" in dict(objects.items(each)) for each in defaults)
        with tensors.undisturbed():
            return {
                Trait.PARAMETER: _addresses(parameters),
                Trait.GRADIENT: _addresses(map(tensors.gradient_of, parameters)),
                Trait.OPTIMIZER_STATE: _addresses(modules.optimizer_state(optimizers)),
                Trait.BUFFER: _addresses(buffers),
            }

    def _name(self, members: list[tuple[str, object, dict[Any, Any]]]) -> None:
        model = self.model
        if len(model.paths) > _MOST_PATHS:
            model.paths.clear()
            model.heads.clear()
        for path, module, attributes in members:
            if path:
                model.paths[id(module), objects.class_name(type(module))] = path
            words = _whole_number(attributes, "num_embeddings")
            if words > _LEAST_WORDS_PER_DIMENSION * _whole_number(attributes, "embedding_dim"):
                model.vocabulary = max(model.vocabulary, words)
        if model.vocabulary:
            model.heads.update(
                id(module)
                for _, module, attributes in members
                if _whole_number(attributes, "out_features") == model.vocabulary
            )
        if weighted := [each for _, _, each in members if objects.items(each.get(PARAMETERS))]:
            model.is_evaluating = all(each.get("training") is False for each in weighted)
