"""Polynomials that approximate a smooth function to the precision of a type.

The coefficients come from mpmath, whose integer arithmetic gives every node the same program.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import torch

from ..value import Value, splat

EXACT: Any = mpmath.mp.clone()
EXACT.dps = 25

# A function of mpmath's numbers. Its coefficients are cached, so it should not be a closure.
Smooth = Callable[[Any], Any]

_NODES = 48
# The argument that `on_half_line` maps to the middle of [-1, 1].
_MIDDLE = 4


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """The constant term comes first."""
    result = splat(coefficients[-1], x.shape, x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@functools.cache
def _coefficients(function: Smooth, dtype: torch.dtype) -> list[float]:
    """The Chebyshev series on [-1, 1], without the terms that `dtype` would round away."""
    cosines = [EXACT.cospi(EXACT.mpf(n) / (2 * _NODES)) for n in range(4 * _NODES)]
    samples = {n: function(cosines[n]) for n in range(1, 2 * _NODES, 2)}
    terms = [
        float(sum(y * cosines[n * k % len(cosines)] for n, y in samples.items()) * 2 / _NODES)
        for k in range(_NODES)
    ]
    terms[0] /= 2
    negligible = torch.finfo(dtype).eps / 4 * min(abs(y) for y in samples.values())
    while abs(terms[-1]) < negligible:
        terms.pop()
    return terms


def approximated(function: Smooth, x: Value) -> Value:
    """`function` of `x` in [-1, 1], where it must have no zero. This is Clenshaw's recurrence."""
    first, *middle, last = _coefficients(function, x.dtype)
    twice, current, previous = x + x, splat(last, x.shape, x.dtype), splat(0, x.shape, x.dtype)
    for coefficient in reversed(middle):
        current, previous = twice * current - previous + coefficient, current
    return x * current - previous + first


def on_half_line(function: Smooth) -> Callable[[Value], Value]:
    """Approximates a function on [0, inf] that has no zero, and a finite limit."""

    def squeezed(t: Any) -> Any:
        return function(_MIDDLE * (1 + t) / (1 - t))

    return lambda x: approximated(squeezed, 1 - 2 * _MIDDLE / (x + _MIDDLE))
