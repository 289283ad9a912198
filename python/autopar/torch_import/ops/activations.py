"""Activation functions. A branch that is not taken gets a harmless operand, because a gradient of
0 times an infinite slope would be NaN."""

import math
from typing import Any

from ..primitives import reduce, reshape, unreduce
from ..syntax import TensorType
from ..value import Value, binary, plain, select, unary
from .gradients import with_slopes
from .registry import axis, elementwise, lowers


@lowers("relu")
def relu(out: TensorType, x: Value) -> Value:
    return unary("relu", x) if x.dtype.is_floating_point else binary("max", x, 0)


@lowers("silu")
def silu(out: TensorType, x: Value) -> Value:
    return unary("silu", x)


@lowers("gelu")
def gelu(out: TensorType, x: Value, approximate: str) -> Value:
    return plain("gelu %_ {approximate}" if approximate == "tanh" else "gelu %_", [x], out)


def along(name: str, x: Value, dim: int) -> Value:
    """`ap.softmax` or `ap.log_softmax`."""
    rows = reshape(x, x.shape or [1])
    return reshape(plain(f"{name} %_ dim {axis(dim, x.rank)}", [rows], rows.type), x.shape)


@lowers("_softmax")
def softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    return along("softmax", x.to(out.dtype), dim)


@lowers("_safe_softmax")
def safe_softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    """A row in which all is masked gives zeros."""
    x = reshape(x.to(out.dtype), x.shape or [1])
    dims = [axis(dim, x.rank)]
    is_open = unreduce(reduce("max", x.ne(-math.inf), dims), x.shape, dims)
    return reshape(select(is_open, along("softmax", select(is_open, x, 0), dim), 0), out.shape)


@lowers("_log_softmax")
def log_softmax(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    return along("log_softmax", x.to(out.dtype), dim)


@elementwise("leaky_relu")
def leaky_relu(x: Value, slope: float) -> Value:
    return select(x > 0, x, x * slope)


@elementwise("elu")
def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    below = unary("expm1", select(x > 0, 0, x) * input_scale) * alpha
    return select(x > 0, x, below) * scale


@elementwise("celu")
def celu(x: Value, alpha: float) -> Value:
    return elu(x, alpha, 1, 1 / alpha)


@elementwise("hardtanh")
def hardtanh(x: Value, low: float, high: float) -> Value:
    return select(x <= low, low, select(x >= high, high, x))


@elementwise("hardsigmoid")
def hardsigmoid(x: Value) -> Value:
    return (hardtanh(x, -3, 3) + 3) / 6


@elementwise("hardswish")
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@elementwise("softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x * beta
    is_linear = scaled > threshold
    return select(is_linear, x, unary("log1p", unary("exp", select(is_linear, 0, scaled))) / beta)


@elementwise("logit")
def logit(x: Value, eps: float | None) -> Value:
    slope, chance = 1 / (x * (1 - x)), x
    if eps is None or eps < 0:
        slope = select((x < 0) | (x > 1), math.nan, slope)
    else:
        chance = select(x < eps, eps, select(x > 1 - eps, 1 - eps, x))
        slope = select((x >= eps) & (x <= 1 - eps), slope, 0)
    return with_slopes(unary("log", chance / (1 - chance)), (x, slope))


@elementwise("mish")
def mish(x: Value) -> Value:
    return x * unary("tanh", softplus(x))


# Tracing keeps these two whole, whatever decomposition it is given.


@elementwise("silu_backward", operands=2)
def silu_backward(gradient: Value, x: Value) -> Value:
    gate = unary("logistic", x)
    return gradient * gate * (1 + x * (1 - gate))


@elementwise("mish_backward", operands=2)
def mish_backward(gradient: Value, x: Value) -> Value:
    gate = unary("tanh", softplus(x))
    return gradient * (gate + x * unary("logistic", x) * (1 - gate * gate))
