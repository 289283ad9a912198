"""The importer's entries: one small function for each ATen op, kept by family."""

from . import (  # noqa: F401 - importing a family registers its entries
    activations,
    alignments,
    arithmetic,
    batch_norm,
    bessel,
    bits,
    complex_numbers,
    convolution,
    creation,
    division,
    error_functions,
    experts,
    floats,
    fourier,
    gamma,
    grids,
    grouped,
    indexing,
    layers,
    logic,
    losses,
    matmuls,
    matrices,
    movement,
    pooling,
    reductions,
    resampling,
    sampling,
    scans,
    sorting,
    triangular,
)
from .registry import COMPLEX_LOWERINGS, LOWERINGS, Unsupported

__all__ = ["COMPLEX_LOWERINGS", "LOWERINGS", "Unsupported"]
