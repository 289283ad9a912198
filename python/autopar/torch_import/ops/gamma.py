"""The logarithm of the gamma function, and its derivatives."""

import math
from typing import Any

import torch

from ..syntax import TensorType
from ..value import Value, binary, compute_type, select, unary
from .gradients import with_slopes
from .registry import Unsupported, lowers, special
from .series import EXACT, approximated, polynomial

# From this argument on, Stirling's series reaches the precision of f64.
_LARGE = 10
# The coefficients of the reflection formula must fit in f32.
_HIGHEST_ORDER = 20


def _lengths(dtype: torch.dtype) -> tuple[int, int]:
    """From which argument on an asymptotic series has the type's precision, with how many terms."""
    return (_LARGE, 8) if dtype == torch.float64 else (_LARGE // 2, 4)


def _bernoulli_numbers(count: int) -> dict[int, float]:
    """The first ones of an even index, by that index."""
    return {n: float(EXACT.bernoulli(n)) for n in range(2, 2 * count + 1, 2)}


def _turn(x: Value) -> Value:
    """An angle in [-pi/2, pi/2] that differs from pi * x by a multiple of pi."""
    return (x - unary("round", x)) * math.pi


def _lgamma_without_zeros(t: Any) -> Any:
    """The logarithm of the argument is spread evenly over [-1, 1]."""
    x = EXACT.power(_LARGE, (t + 1) / 2)
    return EXACT.loggamma(x) / ((x - 1) * (x - 2))


def _lgamma_of_positive(x: Value) -> Value:
    """Below 1 it is lgamma(x + 1) - log(x)."""
    log, is_small = unary("log", x), x < 1
    t = select(is_small, unary("log1p", x), log) * (2 / math.log(_LARGE)) - 1
    near = (x - 1) * select(is_small, x, x - 2) * approximated(_lgamma_without_zeros, t)
    terms = [b / (n * (n - 1)) for n, b in _bernoulli_numbers(_lengths(x.dtype)[1]).items()]
    rest = polynomial(terms, 1 / (x * x)) / x + (math.log(math.tau) - 1) / 2
    return select(x < _LARGE, near - select(is_small, log, 0), (x - 0.5) * (log - 1) + rest)


def _zeta(power: int, x: Value, count: int, corrections: int) -> Value:
    """The sum of (x + k) ** -power over k >= 0, for x >= 0. For the power 1 it is -digamma(x).

    The first `count` terms are added, and the Euler-Maclaurin formula gives the rest.
    """
    start = x + count
    terms = [
        b * math.perm(power + n - 2, n - 1) / math.factorial(n)
        for n, b in _bernoulli_numbers(corrections).items()
    ]
    total = polynomial([0, *terms], 1 / (start * start)) + 0.5 / start
    if power == 1:
        total = total - unary("log", start)
    else:
        total = (total + 1 / (power - 1)) * binary("pow", start, 1 - power)
    for k in reversed(range(count)):
        total = total + binary("pow", x + k, -power)
    return total


def _cotangent(order: int, x: Value) -> Value:
    """A derivative of u = pi * cot(pi * x). It is a polynomial in u, since u' = -(pi^2 + u^2)."""
    terms = [0.0, 1.0]
    for _ in range(order):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [-(math.pi**2 * a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return polynomial(terms, math.pi / unary("tan", _turn(x)))


def _trigamma(x: Value) -> Value:
    """This has PyTorch's errors, so that f64 results agree: its series stops at nine digits, and
    its angle is not reduced, which leaves it finite at the negative integers."""
    direct, sine = _zeta(2, select(x < 0.5, 1 - x, x), 6, 3), unary("sin", x * math.pi)
    return select(x < 0.5, math.pi**2 / (sine * sine) - direct, direct)


def _polygamma(order: int, x: Value) -> Value:
    if order == 1:
        return _trigamma(x)
    sign, total = (-1) ** order, _zeta(order + 1, select(x < 0, 1 - x, x), *_lengths(x.dtype))
    direct = total * (-sign * float(math.factorial(order)))
    at_pole = -sign * math.inf if order else math.nan
    reflected = select(unary("round", x).eq(x), at_pole, direct * sign - _cotangent(order, x))
    if order > 1:
        # The limit is 0, but PyTorch gives NaN.
        direct = select(x < math.inf, direct, math.nan)
    return select(x < 0, reflected, direct)


@special("lgamma")
def lgamma(x: Value) -> Value:
    direct = _lgamma_of_positive(abs(x))
    sine = abs(unary("sin", _turn(x))) / math.pi
    reflected = -(unary("log", sine) + unary("log", abs(x)) + direct)
    result = select(abs(x).eq(math.inf), math.inf, select(x < 0, reflected, direct))
    return with_slopes(result, (x, _polygamma(0, x)))


@lowers("polygamma", keeps_f32=True)
def polygamma(out: TensorType, order: int, x: Value) -> Value:
    if order > _HIGHEST_ORDER:
        raise Unsupported(f"for an order above {_HIGHEST_ORDER}")
    x = x.to(compute_type(out.dtype))
    return with_slopes(_polygamma(order, x), (x, _polygamma(order + 1, x))).to(out.dtype)


@lowers("digamma", keeps_f32=True)
def digamma(out: TensorType, x: Value) -> Value:
    return polygamma(out, 0, x)
