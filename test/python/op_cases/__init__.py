"""Small functions that together reach every entry of the importer.

A case's parameter names choose its arguments from `operands.OPERANDS`.
"""

from . import elementwise, indexing, layers, movement, reductions

GROUPS = {
    "arithmetic": elementwise.ARITHMETIC,
    "functions": elementwise.FUNCTIONS,
    "kinks": elementwise.KINKS,
    "activations": elementwise.ACTIVATIONS,
    "integers": elementwise.INTEGERS,
    "logic": elementwise.LOGIC,
    "creation": movement.CREATION,
    "views": movement.VIEWS,
    "joins": movement.JOINS,
    "in_place": movement.IN_PLACE,
    "reads": indexing.READS,
    "writes": indexing.WRITES,
    "sums": reductions.SUMS,
    "extremes": reductions.EXTREMES,
    "statistics": reductions.STATISTICS,
    "products": layers.PRODUCTS,
    "layers": layers.LAYERS,
    "attention": layers.ATTENTION,
    "losses": layers.LOSSES,
    "gradient_stops": layers.GRADIENT_STOPS,
}
