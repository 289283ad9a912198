"""The relatives of `erf`, which stay accurate far into the tails of the normal distribution."""

import math
from typing import Any

import torch

from ..value import Value, binary, select, unary
from .gradients import with_slopes
from .registry import special
from .series import EXACT, on_half_line

# The slope of erf at 0.
_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_2 = math.sqrt(2)
# Below this, 1 - erf(x) loses no digits.
_CENTRE = 0.5


@on_half_line
def _levelled_erfcx(x: Any) -> Any:
    return (1 + x) * EXACT.exp(x * x) * EXACT.erfc(x)


def _erfcx(size: Value) -> Value:
    """exp(x * x) * erfc(x), for x >= 0."""
    return _levelled_erfcx(size) / (size + 1)


def _gaussian(size: Value, sign: int) -> Value:
    """exp(sign * x * x). The exponential would magnify the rounding of the square, so the leading
    bits of x, whose square is exact, go first. No type has a finite, nonzero result beyond 30."""
    size = binary("min", size, 30)
    head = unary("floor", size * 64) / 64
    return unary("exp", head * head * sign) * unary("exp", (size - head) * (size + head) * sign)


def _erfc(x: Value) -> Value:
    return select(x < _CENTRE, 1 - unary("erf", x), _gaussian(abs(x), -1) * _erfcx(abs(x)))


@special("erfc")
def erfc(x: Value) -> Value:
    return with_slopes(_erfc(x), (x, unary("exp", -(x * x)) * -_SLOPE))


@special("special_erfcx")
def erfcx(x: Value) -> Value:
    mirrored = _erfcx(abs(x))
    result = select(x < 0, _gaussian(abs(x), 1) * 2 - mirrored, mirrored)
    return with_slopes(result, (x, x * result * 2 - _SLOPE))


@special("special_log_ndtr")
def log_ndtr(x: Value) -> Value:
    size = abs(x) / _ROOT_2
    scaled, bell = _erfcx(size) / 2, _gaussian(size, -1)
    upper = scaled * bell
    result = select(x < 0, unary("log", scaled) - x * x / 2, unary("log1p", -upper))
    ratio = select(x < 0, 1 / scaled, bell / (1 - upper))
    return with_slopes(result, (x, ratio / math.sqrt(math.tau)))


def _inverse_erfc(depth: Value) -> Value:
    """The y >= 0 with log(erfc(y)) = -depth.

    Winitzki's closed form has three digits, and each step of Halley's method triples them.
    """
    x = -unary("expm1", -depth)
    # This is -log(1 - x * x), where x may have been rounded to 1.
    w = select(x < _CENTRE, -unary("log1p", -(x * x)), depth - unary("log1p", x))
    half, scaled = 2 / (math.pi * 0.147) - w / 2, w / 0.147
    root = unary("sqrt", half * half + scaled)
    y = unary("sqrt", select(half > 0, scaled / (root + half), root - half))
    for _ in range(2 if depth.dtype == torch.float64 else 1):
        tail = _erfcx(y)
        near, far = unary("log1p", -unary("erf", y)), unary("log", tail) - y * y
        slope = _SLOPE / tail
        step = (select(y < _CENTRE, near, far) + depth) / slope
        y = y + step / (1 + step * (slope / 2 - y))
    return select(depth.eq(math.inf), math.inf, y)


@special("erfinv")
def erfinv(x: Value) -> Value:
    size = _inverse_erfc(-unary("log1p", -abs(x)))
    return with_slopes(select(x < 0, -size, size), (x, unary("exp", size * size) / _SLOPE))


@special("special_ndtri")
def ndtri(chance: Value) -> Value:
    size = _inverse_erfc(-unary("log", binary("min", chance, 1 - chance) * 2))
    slope = unary("exp", size * size) * math.sqrt(math.tau)
    return with_slopes(select(chance < 0.5, -size, size) * _ROOT_2, (chance, slope))
