"""Batch normalization. Its sums are ordinary reductions, so they cover the global batch."""

import math
from typing import Any

from .. import syntax
from ..primitives import reduce, reduce_with
from ..syntax import TensorType
from ..value import Value, functional, unary, widened
from .layers import channel_affine
from .registry import lowers


def _blended(running: Value, latest: Value, momentum: float) -> Value:
    latest = unary("stop_gradient", latest)
    return (running.to(latest.dtype) * (1 - momentum) + latest * momentum).to(running.dtype)


@lowers("_native_batch_norm_legit_no_training")
def with_statistics(
    out: TensorType,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    eps: float,
) -> tuple[Value, ...]:
    """Gives the result, the mean and the reciprocal of the deviation."""
    operands = [x, mean, variance, *channel_affine(x, weight, bias)]
    text = f"batch_norm %_, %_, %_, %_, %_{syntax.floats({'eps': eps})}"
    return functional(text, operands, x.shape), mean, unary("rsqrt", widened(variance) + eps)


@lowers("_native_batch_norm_legit_functional")
def batch_norm(
    out: TensorType,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Value, ...]:
    """Also gives the new running statistics, if there are any."""
    running = [vector for vector in (running_mean, running_variance) if vector is not None]
    if running and not training:
        mean, variance = running
        return *with_statistics(out, x, weight, bias, mean, variance, 0, eps), *running
    wide, dims, count = widened(x), [0, *range(2, x.rank)], math.prod(x.shape) // x.shape[1]
    mean, variance = reduce("sum", wide, dims) / count, reduce_with("variance", wide, dims)
    latest = mean, variance * count / (count - 1)
    blended = (_blended(old, new, momentum) for old, new in zip(running, latest, strict=False))
    return *with_statistics(out, x, weight, bias, mean, variance, 0, eps), *blended


@lowers("_native_batch_norm_legit.no_stats")
def without_running_statistics(
    out: TensorType, x: Value, weight: Value | None, bias: Value | None, *settings: Any
) -> tuple[Value, ...]:
    return batch_norm(out, x, weight, bias, None, None, *settings)
