"""The exponential of a matrix, and what other functions of matrices share with it."""

import functools
import math

import torch

from ..primitives import reduce, required, transpose, unreduce
from ..syntax import TensorType
from ..value import Value, filled, iota, select, widened
from .gradients import fixed
from .matmuls import matmul
from .registry import lowers

# The program squares this often, and a matrix takes as many of the squares as its norm needs.
_SQUARINGS = 16


def times(x: Value, y: Value) -> Value:
    return matmul(x.type, x, y)


def transposed(x: Value) -> Value:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def positions(x: Value) -> tuple[Value, Value]:
    """The row and the column of each element."""
    return iota(x.shape[-2:], 0), iota(x.shape[-2:], 1)


def identity(like: Value) -> Value:
    row, column = positions(like)
    return row.eq(column).to(like.dtype)


def _taylor(a: Value) -> Value:
    """exp(a) for norms up to 1, as a polynomial in a^4 whose coefficients are cubics in a."""
    powers = [identity(a), a, square := times(a, a), times(square, a)]
    fourth = times(square, square)

    def cubic(start: int) -> Value:
        terms = (x * (1 / math.factorial(degree)) for degree, x in enumerate(powers, start))
        return functools.reduce(Value.__add__, reversed(list(terms)))

    cubics = map(cubic, reversed(range(0, 20 if a.dtype == torch.float64 else 12, 4)))
    return functools.reduce(lambda higher, lower: times(higher, fourth) + lower, cubics)


@lowers("linalg_matrix_exp", keeps_f32=True)
def matrix_exp(out: TensorType, a: Value) -> Value:
    """Halves a matrix until its norm is at most 1, and squares its exponential as often."""
    a, dims = widened(a), [a.rank - 2, a.rank - 1]
    norm = reduce("max", reduce("sum", abs(fixed(a)), dims[:1]), dims[:1])
    message = f"the 1-norm of a matrix in matrix_exp is above {1 << _SQUARINGS:,}"
    norm = required(norm, ~((norm > 1 << _SQUARINGS) & (norm < math.inf)), message)
    halvings = [norm > 1 << count for count in range(_SQUARINGS)]
    scale = select(norm < math.inf, filled(1, *norm.type), math.nan)
    for is_halved in halvings:
        scale = select(is_halved, scale * 0.5, scale)
    result = _taylor(a * unreduce(scale, a.shape, dims))
    for is_halved in (unreduce(halving, a.shape, dims) for halving in halvings):
        # A square that is not used must not overflow, or its gradient would be NaN.
        root = select(is_halved, result, 0)
        result = select(is_halved, times(root, root), result)
    return result.to(out.dtype)
