"""Reductions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..primitives import pick, reduce, reduce_with, reshape, resized, unreduce
from ..syntax import Number, TensorType
from ..value import Value, derived, select, unary, widened
from .gradients import straight_through
from .registry import axes, axis, lowers

Dims = Sequence[int] | int | None


def _finished(result: Value, out: TensorType) -> Value:
    """Restores the kept dimensions of size 1, and the dtype."""
    return reshape(result.to(out.dtype), out.shape)


def _mean(x: Value, dims: Sequence[int]) -> Value:
    return reduce("sum", x, dims) / math.prod(x.shape[dim] for dim in dims)


@lowers("sum.dim_IntList")
def total(out: TensorType, x: Value, dims: Dims, *_: Any) -> Value:
    return _finished(reduce("sum", widened(x.to(out.dtype)), axes(dims, x.rank)), out)


@lowers("mean.dim")
def mean(out: TensorType, x: Value, dims: Dims, *_: Any) -> Value:
    return _finished(_mean(widened(x.to(out.dtype)), axes(dims, x.rank)), out)


@lowers("mean")
def mean_of_all(out: TensorType, x: Value, *_: Any) -> Value:
    return mean(out, x, None)


def first_extreme(
    combiner: str, out: TensorType, x: Value, dim: int | None, *_: Any
) -> tuple[Value, Value]:
    """The first extreme element, which alone receives the gradient, and its position."""
    if dim is None or x.rank == 0:
        x, dim = reshape(x, [math.prod(x.shape)]), 0
    dim = axis(dim, x.rank)
    index = derived(f"arg{combiner} %_ dim {dim}", x, resized(x.shape, dim), torch.int64)
    index.never_negative = True
    return reshape(pick(x, index, dim), out.shape), reshape(index, out.shape)


def _register_extreme(combiner: str, logical: str) -> None:
    @lowers(f"a{combiner} {combiner}")
    def extreme(out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
        return _finished(reduce(combiner, x, axes(dims, x.rank)), out)

    @lowers(f"{logical} {logical}.dim {logical}.dims")
    def truth(out: TensorType, x: Value, dims: Dims = None, *_: Any) -> Value:
        reduced = [] if dims == [] else axes(dims, x.rank)
        return _finished(reduce(combiner, x.to(torch.bool), reduced), out)

    lowers(f"{combiner}.dim")(functools.partial(first_extreme, combiner))

    @lowers(f"arg{combiner}")
    def position(out: TensorType, x: Value, dim: int | None, *_: Any) -> Value:
        return first_extreme(combiner, out, x, dim)[1]


_register_extreme("max", "any")
_register_extreme("min", "all")


def _variance(x: Value, dims: Dims, correction: Number | None) -> tuple[Value, Value]:
    x, reduced = widened(x), axes(dims, x.rank)
    correction = 1 if correction is None else correction
    return reduce_with("variance", x, reduced, correction=correction), _mean(x, reduced)


@lowers("var_mean.correction var.correction")
def var_mean(out: TensorType, x: Value, dims: Dims, correction: Any, *_: Any) -> list[Value]:
    return [_finished(result, out) for result in _variance(x, dims, correction)]


@lowers("std_mean.correction std.correction")
def std_mean(out: TensorType, x: Value, dims: Dims, correction: Any, *_: Any) -> list[Value]:
    """The gradient is 0 where the variance is 0."""
    variance, centre = _variance(x, dims, correction)
    root = unary("sqrt", select(variance.eq(0), 1, variance))
    return [_finished(select(variance.eq(0), 0, root), out), _finished(centre, out)]


@lowers("linalg_vector_norm")
def norm(out: TensorType, x: Value, order: float, dims: Dims, *_: Any) -> Value:
    x = widened(x.to(out.dtype))
    return _finished(reduce_with("vector_norm", x, axes(dims, x.rank), order=order), out)


@lowers("logsumexp")
def logsumexp(out: TensorType, x: Value, dims: Dims, *_: Any) -> Value:
    return _finished(reduce_with("logsumexp", x.to(out.dtype), axes(dims, x.rank)), out)


@lowers("dist")
def dist(out: TensorType, x: Value, y: Value, order: float) -> Value:
    gaps = widened(x.to(out.dtype)) - widened(y.to(out.dtype))
    return _finished(reduce_with("vector_norm", gaps, range(gaps.rank), order=order), out)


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
def prod(out: TensorType, x: Value, dim: int | None, *_: Any) -> Value:
    return _finished(reduce_with("prod", widened(x.to(out.dtype)), axes(dim, x.rank)), out)


@lowers("prod")
def prod_of_all(out: TensorType, x: Value, *_: Any) -> Value:
    return prod(out, x, None)
