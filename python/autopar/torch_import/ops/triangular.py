"""Triangular systems, solved by matmuls, and the ops that come down to one."""

import functools
import math
from collections.abc import Callable, Sequence

from ..primitives import concat, narrow, pad, reduce, reshape, unreduce
from ..syntax import TensorType
from ..value import Value, broadcast, select, widened
from .gradients import fixed, straight_through
from .matrices import identity, positions, times, transposed
from .registry import lowers

# The size of the blocks on the diagonal, which are inverted.
_BLOCK = 64
# The largest matrices that `_small_product` multiplies without a matmul.
_SMALL = 8


def _rows(x: Value, span: range) -> Value:
    return narrow(x, x.rank - 2, span.start, len(span))


def _block(a: Value, rows: range, columns: range) -> Value:
    return narrow(_rows(a, rows), a.rank - 1, columns.start, len(columns))


def _small_product(x: Value, y: Value) -> Value:
    """Of square matrices. A library would spend more on each call than on its arithmetic."""
    if x.shape[-1] > _SMALL:
        return times(x, y)
    shape, inner = (*x.shape, x.shape[-1]), x.rank - 1
    terms = unreduce(x, shape, [inner + 1]) * unreduce(y, shape, [inner - 1])
    return reduce("sum", terms, [inner])


def _inverses(stack: Value) -> Value:
    """Inverts the lower triangles of [..., count, size, size], where size is a power of two.

    [[A, 0], [C, D]] has the inverse [[A', 0], [-D' C A', D']]. All A and D form the next stack.
    """
    (count, size, _), dim = stack.shape[-3:], stack.rank - 3
    if size == 1:
        return 1 / stack
    top, bottom = range(size // 2), range(size // 2, size)
    halves = _inverses(concat([_block(stack, span, span) for span in (top, bottom)], dim))
    first, second = narrow(halves, dim, 0, count), narrow(halves, dim, count, count)
    corner = -_small_product(second, _small_product(_block(stack, bottom, top), first))
    return concat([pad(first, dim + 2, 0, len(top)), concat([corner, second], dim + 2)], dim + 1)


def _diagonal_inverses(a: Value, spans: Sequence[range]) -> list[Value]:
    """The inverses of blocks on a lower triangle's diagonal, which are computed as one stack."""
    batch, dim, width = a.shape[:-2], a.rank - 2, 1 << (len(spans[0]) - 1).bit_length()

    def layer(span: range) -> Value:
        block, extra = _block(a, span, span), width - len(span)
        if extra:
            block = pad(pad(block, dim, 0, extra), dim + 1, 0, extra)
            block = select(positions(block)[0] < len(span), block, identity(block))
        return reshape(block, (*batch, 1, width, width))

    stack, inverses = _inverses(concat(map(layer, spans), dim)), []
    for number, span in enumerate(spans):
        inverse = reshape(narrow(stack, dim, number, 1), (*batch, width, width))
        inverses.append(_block(inverse, range(len(span)), range(len(span))))
    return inverses


def _triangle(a: Value, upper: bool) -> Value:
    row, column = positions(a)
    return select(row <= column if upper else row >= column, a, 0)


def _solver(a: Value, upper: bool) -> Callable[[Value], Value]:
    """Maps b to the x with a @ x = b, by substitution of halves. It reads only the triangle."""
    everything = range(a.shape[-1])
    spans = [everything[start : start + _BLOCK] for start in everything[::_BLOCK]]
    inverses = _diagonal_inverses(transposed(a) if upper else a, spans)

    def solve(span: range, b: Value) -> Value:
        if len(span) <= _BLOCK:
            inverse = inverses[span.start // _BLOCK]
            inverse = transposed(inverse) if upper else inverse
            # Without this step of refinement, an ill-conditioned block would lose more digits.
            x = times(inverse, b)
            return x + times(inverse, b - times(_triangle(_block(a, span, span), upper), x))
        half, order = math.ceil(len(span) / (2 * _BLOCK)) * _BLOCK, -1 if upper else 1
        first, second = [span[:half], span[half:]][::order]
        sides = [_rows(b, range(half)), _rows(b, range(half, len(span)))][::order]
        known = solve(first, sides[0])
        rest = solve(second, sides[1] - times(_block(a, second, first), known))
        return concat([known, rest][::order], known.rank - 2)

    return functools.partial(solve, everything)


def _implicit(solve: Callable[[Value], Value], apply: Callable[[Value], Value], b: Value) -> Value:
    """`solve(b)`, where `solve` undoes `apply`. The gradient is that of a step of refinement, which
    costs one more solve, and needs nothing of how the matrix was inverted."""
    x = fixed(solve(b))
    return straight_through(x, solve(b - apply(x)))


def _solved(a: Value, b: Value, upper: bool, unit: bool) -> Value:
    if unit:
        a = select(identity(a).ne(0), 1, a)
    return _implicit(_solver(fixed(a), upper), functools.partial(times, _triangle(a, upper)), b)


@lowers("linalg_solve_triangular", keeps_f32=True)
def solve_triangular(
    out: TensorType, a: Value, b: Value, upper: bool, left: bool, unit: bool
) -> Value:
    a, b = widened(a), widened(b)
    if left:
        return _solved(a, b, upper, unit).to(out.dtype)
    return transposed(_solved(transposed(a), transposed(b), not upper, unit)).to(out.dtype)


@lowers("triangular_solve", keeps_f32=True)
def triangular_solve(
    out: TensorType, b: Value, a: Value, upper: bool, transposes: bool, unit: bool
) -> tuple[Value, Value]:
    system = transposed(a) if transposes else a
    solution = solve_triangular(out, system, b, upper != transposes, True, unit)
    return solution, broadcast(a, (*out.shape[:-2], *a.shape[-2:]))


@lowers("cholesky_solve", keeps_f32=True)
def cholesky_solve(out: TensorType, b: Value, factor: Value, upper: bool) -> Value:
    """As in PyTorch, the gradient treats the factor as a full matrix."""
    lower = widened(transposed(factor) if upper else factor)
    forward, back = _solver(fixed(lower), False), _solver(fixed(transposed(lower)), True)
    return _implicit(
        lambda y: back(forward(y)),
        lambda x: times(lower, times(transposed(lower), x)),
        widened(b),
    ).to(out.dtype)


@lowers("cholesky_inverse", keeps_f32=True)
def cholesky_inverse(out: TensorType, factor: Value, upper: bool) -> Value:
    return cholesky_solve(out, identity(factor), factor, upper)


@lowers("linalg_householder_product", keeps_f32=True)
def householder_product(out: TensorType, vectors: Value, scales: Value) -> Value:
    """The product of the reflections is I - V T V', where T is the solution of a triangular
    system: (I + S U) T = S, with the scales on the diagonal of S, and U the upper part of V' V."""
    vectors, last = widened(vectors), vectors.rank - 1
    v = narrow(vectors, last, 0, scales.shape[-1])
    row, column = positions(v)
    v = select(row > column, v, identity(v))
    across = transposed(v)
    scaled = across * unreduce(widened(scales), across.shape, [last])
    solution = _solved(times(scaled, v), narrow(scaled, last, 0, out.shape[-1]), True, True)
    return (identity(vectors) - times(v, solution)).to(out.dtype)
