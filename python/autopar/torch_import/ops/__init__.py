"""The importer's entries: one small function for each ATen op, kept by family."""

from . import (  # noqa: F401 - importing a family registers its entries
    activations,
    alignments,
    arithmetic,
    batch_norm,
    bits,
    complex_numbers,
    convolution,
    creation,
    division,
    experts,
    fourier,
    grouped,
    indexing,
    layers,
    logic,
    losses,
    matmuls,
    movement,
    pooling,
    reductions,
    resampling,
    scans,
    sorting,
)
from .registry import COMPLEX_LOWERINGS, LOWERINGS, Unsupported

__all__ = ["COMPLEX_LOWERINGS", "LOWERINGS", "Unsupported"]
