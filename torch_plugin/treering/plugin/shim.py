"""Names for annotations. shim.pyi says what the compiled module, from csrc/, offers."""

from types import ModuleType

Shim = ModuleType
Census = object
StepSummary = object
