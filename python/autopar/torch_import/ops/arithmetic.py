"""Elementwise arithmetic and the mathematical functions."""

import functools
import math

import torch

from ..syntax import Number, TensorType
from ..value import Value, binary, compare, select, splat, unary
from .gradients import fixed, straight_through, with_slopes
from .registry import Unsupported, elementwise, lowers

_ROUNDINGS = ("floor", "ceil", "round")


def _register_unary(overloads: str, name: str) -> None:
    @lowers(overloads)
    def entry(out: TensorType, x: Value) -> Value:
        if out.dtype == torch.bool or (name in _ROUNDINGS and not out.dtype.is_floating_point):
            return x
        return unary(name, x.to(out.dtype))


_NAMED_ALIKE = """
    neg abs sign sqrt rsqrt exp expm1 log log1p tanh erf sin cos tan sinh cosh asin acos atan asinh
    acosh atanh silu mish
"""
for _name in (*_NAMED_ALIKE.split(), *_ROUNDINGS):
    _register_unary(_name, _name)
_register_unary("hardsigmoid", "hard_sigmoid")
_register_unary("hardswish", "hard_swish")
_register_unary("sigmoid", "logistic")
_register_unary("sgn", "sign")
_register_unary("_neg_view", "neg")


@elementwise("add.Tensor add.Scalar", operands=2)
def add(x: Value, y: Value, alpha: Number) -> Value:
    return x + y * alpha


@elementwise("sub.Tensor sub.Scalar", operands=2)
def sub(x: Value, y: Value, alpha: Number) -> Value:
    return x - y * alpha


@elementwise("mul.Tensor mul.Scalar", operands=2)
def mul(x: Value, y: Value) -> Value:
    return x * y


@elementwise("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", operands=2)
def power(base: Value, exponent: Value) -> Value:
    if base.dtype.is_floating_point:
        return binary("pow", base, exponent)
    result = splat(1, (), base.dtype)
    if exponent.splat is not None:
        if exponent.splat < 0:
            raise Unsupported("for an integer and a negative exponent")
        for bit in f"{int(exponent.splat):b}":
            result = result * result * (base if bit == "1" else 1)
        return result
    for place in reversed(range(torch.iinfo(exponent.dtype).max.bit_length())):
        result = result * result * select((exponent & (1 << place)).ne(0), base, 1)
    # Only 1 and -1 have an integer as their reciprocal.
    return select((exponent < 0) & abs(base).ne(1), 0, result)


@elementwise("maximum", operands=2)
def maximum(x: Value, y: Value) -> Value:
    return binary("max", x, y)


@elementwise("minimum", operands=2)
def minimum(x: Value, y: Value) -> Value:
    return binary("min", x, y)


@functools.cache
def _nan_has_slope() -> bool:
    """Whether `fmax` has the gradient of `maximum`, which depends on PyTorch's version."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.full((), math.nan, device="cpu", requires_grad=True)
        return bool(torch.autograd.grad(x.fmax(torch.zeros_like(x)), x)[0])


def _ignoring_nan(extreme: str, x: Value, y: Value) -> Value:
    result = select(compare("ge" if extreme == "max" else "le", x, y) | y.ne(y), x, y)
    if x.dtype.is_floating_point and _nan_has_slope():
        return straight_through(result, binary(extreme, x, y))
    return result


elementwise("fmax", operands=2)(functools.partial(_ignoring_nan, "max"))
elementwise("fmin", operands=2)(functools.partial(_ignoring_nan, "min"))


@functools.cache
def _slope_at_bound(tensor_bound: bool) -> float:
    """The slope of `clamp` at a bound, measured because it differs between PyTorch's versions."""
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        clamped = x.clamp(min=x.detach()) if tensor_bound else x.clamp(min=0)
        return torch.autograd.grad(clamped, x)[0].item()


def _clamped(x: Value, low: Value | None, high: Value | None, slope: float) -> Value:
    for bound, extreme, beyond in ((low, maximum, "l"), (high, minimum, "g")):
        if bound is not None and slope == 0.5:
            x = extreme(x, bound)
        elif bound is not None:
            outside = compare(beyond + ("t" if slope else "e"), x, bound)
            x = select(outside if bound.splat is not None else outside | bound.ne(bound), bound, x)
    return x


@elementwise("clamp", operands=3)
def clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    return _clamped(x, low, high, _slope_at_bound(tensor_bound=False))


@elementwise("clamp.Tensor", operands=3)
def clamp_by_tensors(x: Value, low: Value | None, high: Value | None) -> Value:
    slope = _slope_at_bound(tensor_bound=True)
    result = _clamped(x, low, high, slope)
    if low is None or high is None or not x.dtype.is_floating_point:
        return result
    # Bounds that are equal share no gradient, and in older versions the lower one gets none.
    return select(low.eq(high), _clamped(x, fixed(low) if slope == 1 else low, high, 1), result)


@elementwise("trunc")
def trunc(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    return select(x < 0, unary("ceil", x), unary("floor", x))


@elementwise("frac")
def frac(x: Value) -> Value:
    return x - trunc(x)


@elementwise("round.decimals")
def round_decimals(x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return unary("round", x / scale) * scale
    return unary("round", x * scale) / scale


@elementwise("reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@elementwise("exp2")
def exp2(x: Value) -> Value:
    return binary("pow", 2, x)


def _logarithm(x: Value, base: int) -> Value:
    """A logarithm that is exact at the powers of `base`, where callers round it to an integer."""
    estimate = unary("log", x) / math.log(base)
    nearest = unary("round", estimate)
    is_power = binary("pow", base, nearest).eq(x) & (abs(estimate) < math.inf)
    return estimate + unary("stop_gradient", select(is_power, nearest - estimate, 0))


elementwise("log2")(functools.partial(_logarithm, base=2))
elementwise("log10")(functools.partial(_logarithm, base=10))


@elementwise("atan2", operands=2)
def atan2(y: Value, x: Value) -> Value:
    return binary("atan2", y, x)


@elementwise("angle")
def angle(x: Value) -> Value:
    return with_slopes(select(x < 0, math.pi, select(x.eq(x), 0, x)), (x, 0))


@elementwise("hypot", operands=2)
def hypot(x: Value, y: Value) -> Value:
    """Divides by the longer side, so that no square overflows."""
    longer = unary("stop_gradient", binary("max", abs(x), abs(y)))
    scale = select((longer > 0) & (longer < math.inf), longer, 1)
    is_infinite = abs(x).eq(math.inf) | abs(y).eq(math.inf)
    x, y = x / scale, y / scale
    length = unary("sqrt", x * x + y * y) * scale
    return straight_through(select(is_infinite, math.inf, length), length)


def _is_negative(x: Value) -> Value:
    """Also true of -0."""
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else x < 0


@elementwise("copysign.Tensor copysign.Scalar", operands=2)
def copysign(x: Value, sign: Value) -> Value:
    return select(_is_negative(sign), -abs(x), abs(x))


@lowers("signbit")
def signbit(out: TensorType, x: Value) -> Value:
    return _is_negative(x.to(torch.int8) if x.dtype == torch.bool else x)


@elementwise("sinc")
def sinc(x: Value) -> Value:
    angle = x * math.pi
    sine, divisor = unary("sin", angle), x * x * math.pi
    slope = select(divisor.eq(0), 0, (angle * unary("cos", angle) - sine) / divisor)
    return with_slopes(select(x.eq(0), 1, sine / angle), (x, slope))


@elementwise("logaddexp", operands=2)
def logaddexp(x: Value, y: Value) -> Value:
    # Equal operands may both be infinite.
    gap = select(x.eq(y), 0, abs(x - y))
    return maximum(x, y) + unary("log1p", unary("exp", -gap))


def _times_logarithm(x: Value, y: Value, logarithm: Value, argument: Value) -> Value:
    """`x` times the `logarithm` of `argument`, which moves with `y`. A factor of 0 gives 0."""
    product = select(x.eq(0) & y.eq(y), 0, x * logarithm)
    slope = select(x.eq(0) & (argument <= 0), 0, logarithm)
    return with_slopes(product, (x, slope), (y, select(x.eq(0), 0, x / argument)))


@elementwise("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", operands=2)
def xlogy(x: Value, y: Value) -> Value:
    return _times_logarithm(x, y, unary("log", y), y)


@elementwise("special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar", operands=2)
def xlog1py(x: Value, y: Value) -> Value:
    return _times_logarithm(x, y, unary("log1p", y), y + 1)
