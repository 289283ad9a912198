"""The modified Bessel functions of orders 0 and 1. With an `e`, they are divided by exp(|x|)."""

from typing import Any

import torch

from ..value import Value, binary, select, unary
from .gradients import with_slopes
from .registry import special
from .series import EXACT, on_half_line


@on_half_line
def _levelled_i0e(x: Any) -> Any:
    return EXACT.besseli(0, x) * EXACT.exp(-x) * EXACT.sqrt(1 + x)


@on_half_line
def _levelled_i1e(x: Any) -> Any:
    return EXACT.besseli(1, x) * EXACT.exp(-x) * EXACT.sqrt(1 + x) * (1 + x) / x


def _i0e(x: Value) -> Value:
    return _levelled_i0e(abs(x)) / unary("sqrt", abs(x) + 1)


def _i1e(x: Value) -> Value:
    # The bound keeps inf / inf out.
    bound = torch.finfo(x.dtype).eps ** -2
    bounded = binary("max", binary("min", x, bound), -bound)
    return _levelled_i1e(abs(x)) / unary("sqrt", abs(x) + 1) * (bounded / (abs(bounded) + 1))


def _unscaled(scaled: Value, x: Value) -> Value:
    return scaled * unary("exp", abs(x))


def _half_at_zero(slope: Value, x: Value) -> Value:
    return select(abs(x) > torch.finfo(x.dtype).eps, slope, 0.5)


@special("special_i0e")
def i0e(x: Value) -> Value:
    result = _i0e(x)
    return with_slopes(result, (x, _i1e(x) - unary("sign", x) * result))


@special("special_i1e")
def i1e(x: Value) -> Value:
    result = _i1e(x)
    slope = _i0e(x) - result * (unary("sign", x) + 1 / x)
    return with_slopes(result, (x, _half_at_zero(slope, x)))


@special("i0")
def i0(x: Value) -> Value:
    return with_slopes(_unscaled(_i0e(x), x), (x, _unscaled(_i1e(x), x)))


@special("special_i1")
def i1(x: Value) -> Value:
    result = _unscaled(_i1e(x), x)
    return with_slopes(result, (x, _half_at_zero(_unscaled(_i0e(x), x) - result / x, x)))
