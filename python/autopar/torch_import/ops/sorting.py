"""Sorting and searching. `ap.sort` gives positions, and a gather the values and their gradient."""

import math
from typing import Any

import torch

from ..primitives import (
    gather,
    least,
    move_last,
    narrow,
    pad,
    reduce,
    required,
    reshape,
    resized,
    scan,
    scatter_add,
    transpose,
    unreduce,
)
from ..syntax import Number, TensorType
from ..value import Value, binary, broadcast, derived, iota, select, splat, unary, widened
from .creation import fine_uniform
from .reductions import first_extreme
from .registry import Unsupported, axis, lowers


def _taken(x: Value, dim: int, index: Value) -> Value:
    return gather(x, [index], resized(range(x.rank), dim, -1))


def _sorted(x: Value, dim: int, descending: bool, start: int, count: int) -> tuple[Value, Value]:
    """The values and positions of `count` places from `start` on."""
    x, dim = reshape(x, x.shape or [1]), axis(dim, x.rank)
    rows, last = move_last(x, dim), x.rank - 1
    shape = resized(rows.shape, last, start + count)
    order = derived(f"sort %_{' descending' * descending}", rows, shape, torch.int64)
    order = transpose(narrow(order, last, start, count), [*range(dim), last, *range(dim, last)])
    order.never_negative = True
    return _taken(x, dim, order), order


def _shaped(out: TensorType, results: tuple[Value, Value]) -> list[Value]:
    return [reshape(result, out.shape) for result in results]


@lowers("sort")
def sort(out: TensorType, x: Value, dim: int, descending: bool) -> list[Value]:
    return _shaped(out, _sorted(x, dim, descending, 0, x.shape[dim] if x.rank else 1))


@lowers("sort.stable")
def stable_sort(out: TensorType, x: Value, stable: bool, dim: int, descending: bool) -> list[Value]:
    return sort(out, x, dim, descending)


@lowers("topk")
def topk(out: TensorType, x: Value, k: int, dim: int, largest: bool, *_: Any) -> list[Value]:
    return _shaped(out, _sorted(x, dim, largest, 0, k))


@lowers("kthvalue")
def kthvalue(out: TensorType, x: Value, k: int, dim: int, *_: Any) -> list[Value]:
    return _shaped(out, _sorted(x, dim, False, k - 1, 1))


@lowers("median.dim")
def median(out: TensorType, x: Value, dim: int, *_: Any) -> list[Value]:
    """The lower of the two middle elements, or else the first NaN."""
    x, dim = reshape(x, x.shape or [1]), axis(dim, x.rank)
    size = x.shape[dim]
    middle = _sorted(x, dim, False, (size - 1) // 2, 1)[1]
    first_nan = reshape(
        reduce("min", select(x.ne(x), iota(x.shape, dim), size), [dim]), middle.shape
    )
    position = select(first_nan < size, first_nan, middle)
    return _shaped(out, (_taken(x, dim, position), position))


@lowers("median")
def median_of_all(out: TensorType, x: Value) -> Value:
    """The elements that equal the median share its gradient."""
    x = reshape(x, [math.prod(x.shape)])
    middle = unary("stop_gradient", median(out, x, 0)[0])
    return reduce("max", select(x > middle, least(x.dtype), x), [0])


@lowers("nanmedian.dim")
def nanmedian(out: TensorType, x: Value, dim: int, *_: Any) -> list[Value]:
    """NaNs are sorted last. They count only if there is nothing else."""
    x, dim = reshape(x, x.shape or [1]), axis(dim, x.rank)
    size = x.shape[dim]
    numbers = reshape(reduce("sum", x.eq(x).to(torch.int64), [dim]), resized(x.shape, dim, 1))
    middle = (select(numbers > 0, numbers, size) - 1) / 2
    position = _taken(_sorted(x, dim, False, 0, (size + 1) // 2)[1], dim, middle)
    return _shaped(out, (_taken(x, dim, position), position))


@lowers("nanmedian")
def nanmedian_of_all(out: TensorType, x: Value) -> Value:
    x = reshape(x, [math.prod(x.shape)])
    middle = unary("stop_gradient", nanmedian(out, x, 0)[0])
    return reduce("max", select((x <= middle) | middle.ne(middle), x, least(x.dtype)), [0])


@lowers("mode")
def mode(out: TensorType, x: Value, dim: int, *_: Any) -> list[Value]:
    """The least of the most frequent values, and its last position."""
    x, dim = reshape(x, x.shape or [1]), axis(dim, x.rank)
    size, dims = x.shape[dim], resized(range(x.rank), dim, -1)
    if size == 1:
        return _shaped(out, (x, splat(0, x.shape, torch.int64)))
    values, order = _sorted(x, dim, False, 0, size)
    changes = narrow(values, dim, 1, size - 1).ne(narrow(values, dim, 0, size - 1))
    runs = scan(pad(changes.to(torch.int64), dim, 1, 0), dim)
    lengths = scatter_add(splat(1, x.shape, torch.int64), [runs], dims, x.shape)
    longest = first_extreme("max", out._replace(shape=resized(x.shape, dim, 1)), lengths, dim)[1]
    position = _taken(order, dim, _taken(scan(lengths, dim), dim, longest) - 1)
    return _shaped(out, (_taken(x, dim, position), position))


@lowers("randperm")
def randperm(out: TensorType, *_: Any) -> Value:
    # Ties keep their order, so they must be rare.
    return _sorted(fine_uniform(out.shape), 0, False, 0, out.shape[0])[1].to(out.dtype)


@lowers("searchsorted.Tensor")
def searchsorted(
    out: TensorType,
    bounds: Value,
    x: Value,
    as_int32: bool,
    right: bool,
    side: str | None = None,
    *_: Any,
) -> Value:
    """Counts the bounds below each element, so their order and `sorter` do not matter."""
    pairs, dtype = (*x.shape, bounds.shape[-1]), torch.promote_types(x.dtype, bounds.dtype)
    bounds = broadcast(bounds.to(dtype), pairs, [*range(bounds.rank - 1), x.rank])
    x = unreduce(x.to(dtype), pairs, [len(out.shape)])
    below = ~(bounds > x) if right or side == "right" else ~(bounds >= x)
    return reduce("sum", below.to(out.dtype), [len(out.shape)])


@lowers("bucketize.Tensor")
def bucketize(out: TensorType, x: Value, bounds: Value, as_int32: bool, right: bool) -> Value:
    return searchsorted(out, bounds, x, as_int32, right)


@lowers("histc")
def histc(out: TensorType, x: Value, bins: int, low: Number, high: Number) -> Value:
    if low == high:
        raise Unsupported("without a range: give min and max")
    x = unary("stop_gradient", widened(x) if x.dtype.is_floating_point else x.to(torch.float64))
    inside = (x >= low) & (x <= high)
    position = select(inside, (x - low) * bins / (high - low), 0).to(torch.int64)
    ones = inside.to(torch.int64)
    return scatter_add(ones, [binary("min", position, bins - 1)], [-1], [bins]).to(out.dtype)


@lowers("bincount")
def bincount(out: TensorType, x: Value, weights: Value | None, bins: int) -> Value:
    x = x.to(torch.int64)
    message = f"a value of bincount is outside [0, {bins}), the range that its minlength gives"
    x = required(x, (x >= 0) & (x < bins), message)
    terms = splat(1, x.shape, out.dtype) if weights is None else weights.to(out.dtype)
    return scatter_add(terms, [x], [-1], [bins])
