"""What the judge is told about each origin: a site on a device."""

import enum
from dataclasses import dataclass, field

from treering.diagnosis.facts.floor import Floor
from treering.diagnosis.introspect.code_owner import Line
from treering.reports.schema import Cause


class Scope(enum.Enum):
    """What kind of name a holder's path starts from."""

    GLOBAL = enum.auto()
    LOCAL = enum.auto()
    LIBRARY_LOCAL = enum.auto()
    """A library function's own working state, with nothing of the user's on the path."""
    NONE = enum.auto()


class Purpose(enum.Enum):
    """What some memory is kept for."""

    MODEL_STATE = enum.auto()
    """Gradients and optimizer state, which the number of parameters bounds."""
    DATASET = enum.auto()
    """Records kept for later epochs. That excuses nothing, but it changes the advice."""
    DECODING_CACHE = enum.auto()
    """Keys and values, which last for one sequence."""


@dataclass(frozen=True)
class Holder:
    """Who keeps some blocks alive. It is only text and figures, so it keeps nothing alive."""

    key: str
    """Equal for the parts of one leak."""
    path: str
    cause: Cause
    scope: Scope = Scope.NONE
    location: str = ""
    purpose: Purpose | None = None
    fullness: float | None = None
    """How full its container was, if that has a maximum length."""


@dataclass
class Trend:
    """One origin's history."""

    device: int
    line: Line
    innermost_line: Line
    concatenates: bool = False
    """Whether the allocating statement joins tensors."""
    operands: frozenset[str] = frozenset()
    """The names that the statement computes its result from."""
    block_count: Floor = field(default_factory=Floor)
    """Of the blocks that have outlived the turn after their own, so that churn is left out."""
    all_bytes: Floor = field(default_factory=Floor)
    """Shows growth through a single block that is replaced by a larger one."""
    holders: dict[Holder, float] = field(default_factory=dict)
    """Each holder's share of the bytes, at the last search."""
    bytes_at_search: int = 0
    kept_block_bytes: float = 0
    """The mean size of its older blocks, at the last search."""
    live_bytes: int = 0
