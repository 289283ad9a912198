"""Small functions that together reach every entry of the importer.

A case's parameter names choose its arguments from `operands.OPERANDS`.
"""

from . import (
    complex_numbers,
    elementwise,
    indexing,
    layers,
    movement,
    ordering,
    reductions,
    windows,
)

GROUPS = {
    "arithmetic": elementwise.ARITHMETIC,
    "functions": elementwise.FUNCTIONS,
    "angles": elementwise.ANGLES,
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
    "backward": windows.BACKWARD,
    "matmuls": layers.MATMULS,
    "layers": layers.LAYERS,
    "attention": layers.ATTENTION,
    "losses": layers.LOSSES,
    "gradient_stops": layers.GRADIENT_STOPS,
}
