"""Activation functions."""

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


@lowers("leaky_relu")
def leaky_relu(out: TensorType, x: Value, slope: float) -> Value:
    return unary("leaky_relu", x, slope=slope)


@lowers("elu")
def elu(out: TensorType, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return unary("elu", x, alpha=alpha, scale=scale, input_scale=input_scale)


@lowers("celu")
def celu(out: TensorType, x: Value, alpha: float) -> Value:
    return elu(out, x, alpha, 1, 1 / alpha)


@elementwise("hardtanh")
def hardtanh(x: Value, low: float, high: float) -> Value:
    return select(x <= low, low, select(x >= high, high, x))


@lowers("softplus")
def softplus(out: TensorType, x: Value, beta: float, threshold: float) -> Value:
    return unary("softplus", x, beta=beta, threshold=threshold)


@elementwise("logit")
def logit(x: Value, eps: float | None) -> Value:
    slope, chance = 1 / (x * (1 - x)), x
    if eps is None or eps < 0:
        slope = select((x < 0) | (x > 1), math.nan, slope)
    else:
        chance = select(x < eps, eps, select(x > 1 - eps, 1 - eps, x))
        slope = select((x >= eps) & (x <= 1 - eps), slope, 0)
    return with_slopes(unary("log", chance / (1 - chance)), (x, slope))


# Tracing never decomposes these two, whatever table it is given.


@elementwise("silu_backward", operands=2)
def silu_backward(gradient: Value, x: Value) -> Value:
    gate = unary("logistic", x)
    return gradient * gate * (1 + x * (1 - gate))


@elementwise("mish_backward", operands=2)
def mish_backward(gradient: Value, x: Value) -> Value:
    gate = unary("tanh", unary("softplus", x))
    return gradient * (gate + x * unary("logistic", x) * (1 - gate * gate))
