"""The inverse trigonometric and hyperbolic functions, and others that read a sign or a length."""

import math

import torch

from ..syntax import TensorType
from ..value import Value, binary, select, splat, unary
from .gradients import straight_through, with_slopes
from .registry import elementwise, lowers

# From here on, 1 + x * x rounds to x * x in every type.
_HUGE = 2.0**27


def _is_negative(x: Value) -> Value:
    """Also true of -0."""
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else x < 0


def _negated_if(condition: Value, x: Value) -> Value:
    return select(condition, -x, x)


def _small_arctangent(x: Value) -> Value:
    """For |x| <= 1. Halving the angle twice leaves |x| < 0.2, where the series converges fast."""
    for _ in range(2):
        x = x / (1 + unary("sqrt", 1 + x * x))
    square, series = x * x, splat(0, (), x.dtype)
    for term in reversed(range(13 if x.dtype == torch.float64 else 6)):
        series = 4 / (2 * term + 1) - square * series
    return x * series


@elementwise("atan2", operands=2)
def atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    short, long = select(steep, x, y), select(steep, y, x)
    # 0 / 0 and inf / inf have angles too.
    both_infinite = abs(x).eq(math.inf) & abs(y).eq(math.inf)
    short, long = (select(both_infinite, unary("sign", side), side) for side in (short, long))
    angle = _small_arctangent(short / select(long.eq(0), math.inf, long))
    half_turn = _negated_if(_is_negative(y), splat(math.pi, y.shape, y.dtype))
    return select(steep, half_turn * 0.5 - angle, select(_is_negative(x), angle + half_turn, angle))


@elementwise("atan")
def atan(x: Value) -> Value:
    return atan2(x, splat(1, (), x.dtype))


def _other_leg(x: Value) -> Value:
    return unary("sqrt", (1 - x) * (1 + x))


@elementwise("asin")
def asin(x: Value) -> Value:
    return atan2(x, _other_leg(x))


@elementwise("acos")
def acos(x: Value) -> Value:
    return atan2(_other_leg(x), x)


def _log_of_twice_if_huge(x: Value, otherwise: Value) -> Value:
    return select(x > _HUGE, unary("log", select(x > _HUGE, x, 1)) + math.log(2), otherwise)


@elementwise("asinh")
def asinh(x: Value) -> Value:
    size = _negated_if(x < 0, x)
    small = select(size > _HUGE, 0, size)
    excess = small + small * small / (1 + unary("sqrt", 1 + small * small))
    return _negated_if(x < 0, _log_of_twice_if_huge(size, unary("log1p", excess)))


@elementwise("acosh")
def acosh(x: Value) -> Value:
    excess = (x - 1) + unary("sqrt", x - 1) * unary("sqrt", x + 1)
    slope = select(abs(x) > _HUGE, 1 / abs(x), unary("rsqrt", (x - 1) * (x + 1)))
    return with_slopes(_log_of_twice_if_huge(x, unary("log1p", excess)), (x, slope))


@elementwise("hypot", operands=2)
def hypot(x: Value, y: Value) -> Value:
    """Divides by the longer side, so that no square overflows."""
    longer = unary("stop_gradient", binary("max", abs(x), abs(y)))
    scale = select((longer > 0) & (longer < math.inf), longer, 1)
    is_infinite = abs(x).eq(math.inf) | abs(y).eq(math.inf)
    x, y = x / scale, y / scale
    length = unary("sqrt", x * x + y * y) * scale
    return straight_through(select(is_infinite, math.inf, length), length)


@elementwise("copysign.Tensor copysign.Scalar", operands=2)
def copysign(x: Value, sign: Value) -> Value:
    return _negated_if(_is_negative(sign), abs(x))


@lowers("signbit")
def signbit(out: TensorType, x: Value) -> Value:
    return _is_negative(x.to(torch.int8) if x.dtype == torch.bool else x)
