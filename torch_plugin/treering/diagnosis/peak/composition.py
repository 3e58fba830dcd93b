"""What the peak is made of, and the smallest device that would hold it."""

import weakref
from collections import Counter
from typing import Any

import torch

from treering.diagnosis.introspect import modules, objects, tensors
from treering.diagnosis.peak.sizing import sizing
from treering.plugin.torch_private.tensors import LOCAL_SHARD
from treering.reports import schema

_LEAST_PRUNED_OWNERS = 64
_PROMPT_MEASUREMENTS = 32
_FIRST_REMEASUREMENT_STEPS = 32
_BACKOFF = 8


def _local_part(tensor: Any) -> Any:
    """A distributed tensor's memory is that of its shard."""
    is_plain = type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter
    return tensor if is_plain else objects.instance_dict(tensor).get(LOCAL_SHARD, tensor)


class Composition:
    """The most that parameters, gradients and optimizer state have taken on each device."""

    def __init__(self) -> None:
        self._owners: dict[int, weakref.ref[Any]] = {}
        self._prune_at_count = _LEAST_PRUNED_OWNERS
        self._steps = self._notes = self._measurements = 0
        self._next_steps = _FIRST_REMEASUREMENT_STEPS
        self._notes_at_measurement = 0
        self._has_unmeasured_owner = False
        self._bytes: Counter[tuple[str, int]] = Counter()

    def note(self, owner: object, is_optimizer: bool) -> None:
        """Measures for each new module or optimizer, and after ever rarer optimizer steps.

        A job that keeps making new ones is measured each time that its calls have doubled.
        """
        self._notes += 1
        self._steps += is_optimizer
        if self._adopt(owner) and (is_optimizer or modules.parameters([owner], [])):
            self._has_unmeasured_owner = True
        is_affordable = (
            self._measurements < _PROMPT_MEASUREMENTS
            or self._notes >= 2 * self._notes_at_measurement
        )
        is_due = self._steps == self._next_steps
        if is_due:
            self._next_steps *= _BACKOFF
        if is_due or (self._has_unmeasured_owner and is_affordable):
            self._measurements, self._notes_at_measurement = self._measurements + 1, self._notes
            self.measure()

    def _adopt(self, owner: object) -> bool:
        """False if it is known. A dead owner's id may have passed to a new one."""
        known = self._owners.get(id(owner))
        if known is not None and known() is owner:
            return False
        if len(self._owners) >= self._prune_at_count:
            self._owners = {key: ref for key, ref in self._owners.items() if ref() is not None}
            self._prune_at_count = max(_LEAST_PRUNED_OWNERS, 2 * len(self._owners))
        self._owners[id(owner)] = weakref.ref(owner)
        return True

    def measure(self) -> None:
        self._has_unmeasured_owner = False
        owners = [reference() for reference in self._owners.values()]
        optimizers = [owner for owner in owners if objects.is_a(owner, torch.optim.Optimizer)]
        parameters = modules.parameters(owners, optimizers)
        counted: set[int] = set()
        measured: Counter[tuple[str, int]] = Counter()
        with tensors.undisturbed():
            for part, members in (
                ("parameters", parameters),
                ("gradients", map(tensors.gradient_of, parameters)),
                ("state", modules.optimizer_state(optimizers)),
            ):
                for tensor in filter(tensors.is_tensor, map(_local_part, members)):
                    for extent in tensors.extents(tensor):
                        if extent.address not in counted:
                            counted.add(extent.address)
                            measured[part, tensors.device_of(tensor)] += extent.size_bytes
        self._bytes |= measured

    def fit(self, memory: schema.Memory, simulated: bool) -> schema.Fit | None:
        """For the busiest device."""
        if not memory["devices"]:
            return None
        device = max(memory["devices"], key=lambda each: each["peak_reserved_bytes"])
        remaining_bytes = device["peak_requested_bytes"]
        parts = []
        for part in ("parameters", "gradients", "state"):
            parts.append(min(remaining_bytes, self._bytes[part, device["index"]]))
            remaining_bytes -= parts[-1]
        return schema.Fit(
            peak_bytes=device["peak_requested_bytes"],
            parameter_bytes=parts[0],
            gradient_bytes=parts[1],
            optimizer_state_bytes=parts[2],
            other_bytes=remaining_bytes,
            **sizing(device, memory["peak_spilled_bytes"], simulated),
        )
