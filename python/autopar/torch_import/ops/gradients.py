"""Gives a formula PyTorch's gradient where that is not the formula's own derivative."""

import functools

from ..value import Operand, Value, binary, unary


def fixed(x: Value) -> Value:
    """`x`, through which no gradient flows."""
    return unary("stop_gradient", x)


def straight_through(value: Operand, surrogate: Value) -> Value:
    """`value`, with the gradient of `surrogate`, whose own value is never computed."""
    return binary("straight_through", value, surrogate)


def with_slopes(value: Value, *slopes: tuple[Value, Operand]) -> Value:
    """`value`, whose gradient goes to each operand times its slope, and nowhere else."""
    terms = (x * (fixed(slope) if isinstance(slope, Value) else slope) for x, slope in slopes)
    return straight_through(value, functools.reduce(Value.__add__, terms))
