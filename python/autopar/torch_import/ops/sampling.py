"""Draws from distributions that are built on the uniform and the normal one."""

import math
from typing import Any

import torch

from ..primitives import narrow, reduce, required, scan
from ..syntax import Number, TensorType
from ..value import Value, binary, compute_type, select, unary, widened
from .creation import exponential, fine_uniform, normal, randint, refuse_generator, uniform
from .gradients import fixed
from .reductions import first_extreme
from .registry import Unsupported, lowers
from .sorting import searchsorted, topk


@lowers("randint_like.low_dtype")
def randint_like(out: TensorType, like: Value, low: int, high: int, *_: Any) -> Value:
    return randint(out, low, high)


@lowers("randint_like")
def randint_like_from_zero(out: TensorType, like: Value, high: int, *_: Any) -> Value:
    return randint(out, 0, high)


@lowers("random.from")
def random(out: TensorType, like: Value, low: int, high: int | None, generator: Any) -> Value:
    refuse_generator(generator)
    if high is None:
        raise Unsupported("without an upper bound")
    return randint(out, low, high)


@lowers("random.to")
def random_from_zero(out: TensorType, like: Value, high: int, generator: Any) -> Value:
    return random(out, like, 0, high, generator)


@lowers("log_normal", keeps_f32=True)
def log_normal(out: TensorType, like: Value, *settings: Any) -> Value:
    drawn = normal(out._replace(dtype=compute_type(out.dtype)), like, *settings)
    return unary("exp", drawn).to(out.dtype)


@lowers("cauchy")
def cauchy(out: TensorType, like: Value, median: float, width: float, generator: Any) -> Value:
    refuse_generator(generator)
    return (unary("tan", (fine_uniform(out.shape) - 0.5) * math.pi) * width + median).to(out.dtype)


@lowers("geometric")
def geometric(out: TensorType, like: Value, chance: float, generator: Any) -> Value:
    wait = exponential(out._replace(dtype=torch.float64), like, -math.log1p(-chance), generator)
    return unary("ceil", wait).to(out.dtype)


@lowers("multinomial")
def multinomial(
    out: TensorType, weights: Value, count: int, replaces: bool, generator: Any
) -> Value:
    refuse_generator(generator)
    weights, last = fixed(weights).to(torch.float64), weights.rank - 1
    if replaces and count > 1:
        ends, classes = scan(weights, last), weights.shape[last]
        places = fine_uniform(out.shape) * narrow(ends, last, classes - 1, 1)
        drawn = binary("min", searchsorted(out, ends, places, False, True), classes - 1)
    else:
        # Each class waits an exponential time whose rate is its weight, and the first ones win.
        speeds = weights / exponential(weights.type, weights, 1, None)
        if count == 1:
            drawn = first_extreme("max", out, speeds, last)[1]
        else:
            drawn = topk(out, speeds, count, last, True)[1]
    message = "a probability of multinomial is negative, infinite or NaN"
    drawn = required(drawn, (weights >= 0) & (weights < math.inf), message)
    message = "the probabilities of multinomial add up to 0"
    return required(drawn, reduce("max", weights, [last]).ne(0), message)


@lowers("rrelu_with_noise_functional")
def rrelu(
    out: TensorType, x: Value, noise: Value, low: Number, high: Number, trains: bool, generator: Any
) -> tuple[Value, Value]:
    if not trains:
        return unary("leaky_relu", x, slope=(low + high) / 2), noise
    slopes = select(x <= 0, uniform(out, x, low, high, generator), 1)
    return (widened(x) * widened(slopes)).to(out.dtype), slopes
