"""The parts of a floating-point number. They are exact, since only powers of two scale it."""

import math

import torch

from ..syntax import TensorType
from ..value import Value, binary, compute_type, filled, select, splat, unary, widened
from .gradients import with_slopes
from .registry import lowers


def _normalized(x: Value) -> tuple[Value, Value]:
    """The significand, of a size in [1, 2), and the exponent, which a binary search finds."""
    exponent = splat(0, x.shape, torch.int32)
    steps = [1 << bit for bit in range(10 if x.dtype == torch.float64 else 7)]
    # Subnormal numbers need the largest step twice.
    for step in reversed([*steps, steps[-1]]):
        is_large, is_small = abs(x) >= 2.0**step, abs(x) < 2.0 ** (1 - step)
        x = select(is_large, x * 2.0**-step, select(is_small, x * 2.0**step, x))
        exponent = select(is_large, exponent + step, select(is_small, exponent - step, exponent))
    return x, exponent


@lowers("frexp.Tensor", keeps_f32=True)
def frexp(out: TensorType, x: Value) -> tuple[Value, Value]:
    x = widened(x)
    significand, exponent = _normalized(x)
    is_regular = x.ne(0) & (abs(x) < math.inf)
    mantissa = select(is_regular, significand * 0.5, x)
    mantissa = with_slopes(mantissa, (x, select(is_regular, mantissa / x, 1)))
    return mantissa.to(out.dtype), select(is_regular, exponent + 1, 0)


@lowers("ldexp.Tensor", keeps_f32=True)
def ldexp(out: TensorType, x: Value, exponent: Value) -> Value:
    x = x.to(compute_type(out.dtype))
    if exponent.dtype.is_floating_point:
        return (x * binary("pow", 2, exponent.to(x.dtype))).to(out.dtype)
    # The power alone may overflow where the product does not, so it comes in three factors.
    bound = 3 * (math.frexp(torch.finfo(x.dtype).max)[1] - 3)
    exponent = binary("max", binary("min", exponent.to(torch.int64), bound), -bound)
    third = exponent / 3
    for part in (third, third, exponent - third * 2):
        x = x * binary("pow", 2, part.to(x.dtype))
    return x.to(out.dtype)


@lowers("nextafter", keeps_f32=True)
def nextafter(out: TensorType, x: Value, goal: Value) -> Value:
    x, goal = (widened(filled(operand, *out)) for operand in (x, goal))
    limits, size = torch.finfo(out.dtype), abs(x)
    significand, least = _normalized(size)[0], limits.smallest_normal * limits.eps
    shrinks = x.ne(0) & (goal < x).eq(x > 0)
    # Below a power of two, the numbers are twice as dense.
    gap = size / significand * limits.eps
    gap = binary("max", select(shrinks & significand.eq(1), gap * 0.5, gap), least)
    moved = select(size.eq(math.inf), limits.max, select(shrinks, size - gap, size + gap))
    moved = select(x.eq(0), unary("sign", goal) * least, select(x < 0, -moved, moved))
    result = select(x.eq(goal) | goal.ne(goal), goal, moved)
    return with_slopes(result, (x, x.ne(goal).to(x.dtype)), (goal, 0)).to(out.dtype)
