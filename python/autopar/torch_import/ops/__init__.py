"""The importer's entries: one small function for each ATen op, kept by family."""

from . import (
    activations,
    arithmetic,
    creation,
    indexing,
    layers,
    logic,
    losses,
    movement,
    products,
    reductions,
)
from .registry import LOWERINGS, Unsupported

__all__ = [
    "LOWERINGS",
    "Unsupported",
    "activations",
    "arithmetic",
    "creation",
    "indexing",
    "layers",
    "logic",
    "losses",
    "movement",
    "products",
    "reductions",
]
