"""Small functions that together reach every entry of the importer.

A case's parameter names choose its arguments from `operands.OPERANDS`.
"""

from . import (
    complex_numbers,
    elementwise,
    indexing,
    layers,
    matrices,
    movement,
    ordering,
    reductions,
    special,
    windows,
)

GROUPS = {
    "arithmetic": elementwise.ARITHMETIC,
    "functions": elementwise.FUNCTIONS,
    "angles": elementwise.ANGLES,
    "special": special.SPECIAL,
    "wide_special": special.WIDE_SPECIAL,
    "kinks": elementwise.KINKS,
    "activations": elementwise.ACTIVATIONS,
    "integers": elementwise.INTEGERS,
    "logic": elementwise.LOGIC,
    "creation": movement.CREATION,
    "views": movement.VIEWS,
    "joins": movement.JOINS,
    "in_place": movement.IN_PLACE,
    "known": movement.KNOWN,
    "reads": indexing.READS,
    "writes": indexing.WRITES,
    "sums": reductions.SUMS,
    "extremes": reductions.EXTREMES,
    "statistics": reductions.STATISTICS,
    "complex": complex_numbers.COMPLEX,
    "sorts": ordering.SORTS,
    "grouped": ordering.GROUPED,
    "convolutions": windows.CONVOLUTIONS,
    "pools": windows.POOLS,
    "adaptive_pools": windows.ADAPTIVE_POOLS,
    "resampling": windows.RESAMPLING,
    "volumes": windows.VOLUMES,
    "backward": windows.BACKWARD,
    "matmuls": layers.MATMULS,
    "matrices": matrices.MATRICES,
    "layers": layers.LAYERS,
    "attention": layers.ATTENTION,
    "losses": layers.LOSSES,
    "gradient_stops": layers.GRADIENT_STOPS,
}
