"""The report's `peak`: what was live when the busiest device held the most."""

from typing import Literal, TypedDict, get_args

Category = Literal[
    "parameters",
    "gradients",
    "optimizer_state",
    "activations",
    "temporaries",
    "workspaces",
    "graph_pools",
    "other",
]
CATEGORIES: tuple[Category, ...] = get_args(Category)
Phase = Literal["forward", "backward", "optimizer"]


class Place(TypedDict):
    """A line of the user's code."""

    file: str
    line: int
    function: str
    source: str


class Tensor(TypedDict):
    """One block of memory. What cannot be known is None."""

    bytes: int
    shape: list[int] | None
    dtype: str | None
    category: Category
    module: str | None
    """A path such as `model.layers.3.mlp`, or the class of a module that has no parent."""
    operation: str | None
    site: Place | None


class Part(TypedDict):
    """All the blocks of one category that one operation made in one module."""

    bytes: int
    category: Category
    module: str | None
    operation: str | None


class Remedy(TypedDict):
    """A change that would lower the peak."""

    kind: str
    saved_bytes: int
    """An estimate, for this change alone. It allows for another moment becoming the peak."""
    text: str


class Profile(TypedDict):
    """One step's memory, in columns of one length. A sample is the fullest moment of a stretch."""

    categories: dict[str, list[int]]
    phases: list[str]
    """A `Phase`, or "" outside them."""


class Peak(TypedDict):
    """Tensors, parts and remedies come largest first."""

    bytes: int
    generation: int
    device: int
    phase: Phase | None
    categories: dict[str, int]
    """Every `Category`. They add up to `bytes`."""
    unexplained_bytes: int
    """How far the peak lies above that of the step described. Counted in `other`."""
    summary: str
    """A sentence on what fills it."""
    tensors: list[Tensor]
    parts: list[Part]
    remedies: list[Remedy]
    advice: str
    """The summary, then the texts of the remedies."""
    profile: Profile | None
