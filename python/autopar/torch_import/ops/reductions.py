"""Reductions."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..primitives import concat, narrow, pick, reduce, reshape, unreduce
from ..syntax import Number, TensorType
from ..value import Value, binary, iota, select, unary, widened
from .gradients import straight_through
from .registry import axes, axis, lowers

Dims = Sequence[int] | int | None


def _finished(result: Value, out: TensorType) -> Value:
    """Restores the kept dimensions of size 1, and the dtype."""
    return reshape(result.to(out.dtype), out.shape)


def _count(x: Value, dims: Sequence[int]) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def _mean(x: Value, dims: Sequence[int]) -> Value:
    return reduce("sum", x, dims) / _count(x, dims)


@lowers("sum.dim_IntList")
def total(out: TensorType, x: Value, dims: Dims, *_: Any) -> Value:
    return _finished(reduce("sum", widened(x.to(out.dtype)), axes(dims, x.rank)), out)


@lowers("mean.dim")
def mean(out: TensorType, x: Value, dims: Dims, *_: Any) -> Value:
    return _finished(_mean(widened(x.to(out.dtype)), axes(dims, x.rank)), out)


@lowers("mean")
def mean_of_all(out: TensorType, x: Value, *_: Any) -> Value:
    return mean(out, x, None)


def _register_extreme(combiner: str, logical: str) -> None:
    @lowers(f"a{combiner} {combiner}")
    def extreme(out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
        return _finished(reduce(combiner, x, axes(dims, x.rank)), out)

    @lowers(f"{logical} {logical}.dim {logical}.dims")
    def truth(out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
        reduced = [] if dims == [] else axes(dims, x.rank)
        return _finished(reduce(combiner, x.to(torch.bool), reduced), out)

    @lowers(f"{combiner}.dim")
    def with_index(out: TensorType, x: Value, dim: int | None, *_: Any) -> tuple[Value, Value]:
        """The first extreme element, which alone receives the gradient, and its position."""
        if dim is None or x.rank == 0:
            x, dim = reshape(x, [math.prod(x.shape)]), 0
        dim = axis(dim, x.rank)
        hit = x.eq(unreduce(reduce(combiner, x, [dim]), x.shape, [dim]))
        if x.dtype.is_floating_point:
            hit = hit | x.ne(x)
        index = reduce("min", select(hit, iota(x.shape, dim), x.shape[dim]), [dim])
        index.never_negative = True
        return reshape(pick(x, index, dim), out.shape), reshape(index, out.shape)

    @lowers(f"arg{combiner}")
    def position(out: TensorType, x: Value, dim: int | None, *_: Any) -> Value:
        return with_index(out, x, dim)[1]


_register_extreme("max", "any")
_register_extreme("min", "all")


def _variance(x: Value, dims: Dims, correction: Number | None) -> tuple[Value, Value]:
    x, reduced = widened(x), axes(dims, x.rank)
    centre = _mean(x, reduced)
    deviation = x - unreduce(centre, x.shape, reduced)
    freedom = max(_count(x, reduced) - (1 if correction is None else correction), 0)
    return reduce("sum", deviation * deviation, reduced) / freedom, centre


def _power(x: Value, exponent: float) -> Value:
    """A power of a value that is never negative, with the gradient 0 at 0."""
    if exponent < 0:
        is_extreme = x.eq(0) | x.eq(math.inf)
        raised = binary("pow", select(is_extreme, 1, x), exponent)
        return select(is_extreme, unary("stop_gradient", 1 / x), raised)
    base = select(x.eq(0), 1, x)
    raised = unary("sqrt", base) if exponent == 0.5 else binary("pow", base, exponent)
    return select(x.eq(0), 0, raised)


@lowers("var_mean.correction")
def var_mean(out: TensorType, x: Value, dims: Dims, correction: Any, *_: Any) -> list[Value]:
    return [_finished(result, out) for result in _variance(x, dims, correction)]


@lowers("var.correction")
def var(out: TensorType, x: Value, dims: Dims, correction: Any, *_: Any) -> Value:
    return var_mean(out, x, dims, correction)[0]


@lowers("std_mean.correction")
def std_mean(out: TensorType, x: Value, dims: Dims, correction: Any, *_: Any) -> list[Value]:
    variance, centre = _variance(x, dims, correction)
    return [_finished(_power(variance, 0.5), out), _finished(centre, out)]


@lowers("std.correction")
def std(out: TensorType, x: Value, dims: Dims, correction: Any, *_: Any) -> Value:
    return std_mean(out, x, dims, correction)[0]


@lowers("linalg_vector_norm")
def norm(out: TensorType, x: Value, order: float, dims: Dims, *_: Any) -> Value:
    x, reduced = widened(x.to(out.dtype)), axes(dims, x.rank)
    if math.isinf(order):
        result = reduce("max" if order > 0 else "min", abs(x), reduced)
    elif order == 0:
        result = reduce("sum", x.ne(0).to(x.dtype), reduced)
    elif order == 1:
        result = reduce("sum", abs(x), reduced)
    else:
        powers = x * x if order == 2 else _power(abs(x), order)
        result = _power(reduce("sum", powers, reduced), 1 / order)
    return _finished(result, out)


@lowers("logsumexp")
def logsumexp(out: TensorType, x: Value, dims: Dims, *_: Any) -> Value:
    x, reduced = widened(x.to(out.dtype)), axes(dims, x.rank)
    peak = unary("stop_gradient", reduce("max", x, reduced))
    shift = select(abs(peak) < math.inf, peak, 0)
    terms = unary("exp", x - unreduce(shift, x.shape, reduced))
    return _finished(unary("log", reduce("sum", terms, reduced)) + shift, out)


@lowers("_cdist_forward")
def cdist(out: TensorType, x: Value, y: Value, order: float, *_: Any) -> Value:
    x, y = (
        reshape(x, (*x.shape[:-1], 1, x.shape[-1])),
        reshape(y, (*y.shape[:-2], 1, *y.shape[-2:])),
    )
    gaps = widened(x) - widened(y)
    if order < math.inf:
        return norm(out, gaps, order, -1)
    # Unlike in a norm, gaps that tie do not share the gradient: each gets all of it.
    sizes, last = abs(gaps), [gaps.rank - 1]
    peak = reduce("max", sizes, last)
    peaks = select(sizes.eq(unreduce(peak, sizes.shape, last)), sizes, 0)
    return _finished(straight_through(peak, reduce("sum", peaks, last)), out)


@lowers("prod.dim_int")
def prod(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
    """A tree of products, whose gradient is right even at zeros."""
    x = reshape(widened(x.to(out.dtype)), x.shape or [1])
    dim = axis(dim, x.rank)
    while (size := x.shape[dim]) > 1:
        half = size // 2
        pairs = narrow(x, dim, 0, half) * narrow(x, dim, half, half)
        x = concat([pairs, narrow(x, dim, 2 * half, size % 2)], dim)
    return _finished(x, out)


@lowers("prod")
def prod_of_all(out: TensorType, x: Value, *_: Any) -> Value:
    return prod(out, reshape(x, [math.prod(x.shape)]), 0)
