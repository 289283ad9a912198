"""Quotients and remainders."""

from ..primitives import required
from ..value import Value, binary, select, unary
from .arithmetic import trunc
from .gradients import straight_through, with_slopes
from .registry import elementwise


def _divisor(y: Value) -> Value:
    if y.dtype.is_floating_point or y.splat:
        return y
    return required(y, y.ne(0), "integer division by zero")


def _floor_quotient(x: Value, y: Value) -> Value:
    """This is not the floor of x / y, which may have been rounded up to an integer."""
    rest = binary("rem", x, y)
    quotient = (x - rest) / y
    quotient = select(rest.ne(0) & (rest < 0).ne(y < 0), quotient - 1, quotient)
    if not x.dtype.is_floating_point:
        return quotient
    # A zero takes the sign of x / y.
    quotient = select(quotient.eq(0), x / y * 0, unary("round", quotient))
    return select(y.eq(0), x / y, quotient)


@elementwise("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", operands=2)
def div(x: Value, y: Value, rounding: str | None = None) -> Value:
    if rounding is None:
        return x / y
    y = _divisor(y)
    quotient = _floor_quotient(x, y) if rounding == "floor" else trunc(x / y)
    if not x.dtype.is_floating_point:
        return quotient
    # The gradient of a step function is 0, whatever the divisor and the gradient that arrives.
    return straight_through(quotient, unary("sign", x) + unary("sign", y))


@elementwise("fmod.Tensor fmod.Scalar", operands=2)
def fmod(x: Value, y: Value) -> Value:
    rest = binary("rem", x, _divisor(y))
    return with_slopes(rest, (x, 1), (y, -trunc(x / y))) if x.dtype.is_floating_point else rest


@elementwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", operands=2)
def remainder(x: Value, y: Value) -> Value:
    return binary("mod", x, _divisor(y))
