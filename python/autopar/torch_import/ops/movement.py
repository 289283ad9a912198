"""Views, slices, joins and their inverses."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..primitives import concat, narrow, pad, reshape, resized, transpose
from ..syntax import Number, TensorType
from ..value import Value, broadcast, filled, iota, refused, select
from .registry import axis, lowers
from .segments import rejoined


@lowers("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def view(out: TensorType, x: Value, *_: Any) -> Value:
    return reshape(x, out.shape)


@lowers("expand")
def expand(out: TensorType, x: Value, *_: Any) -> Value:
    return broadcast(x, out.shape)


@lowers("permute")
def permute(out: TensorType, x: Value, dims: Sequence[int]) -> Value:
    return transpose(x, [axis(dim, x.rank) for dim in dims])


@lowers("transpose.int")
def swap(out: TensorType, x: Value, first: int, second: int) -> Value:
    first, second = axis(first, x.rank), axis(second, x.rank)
    return transpose(x, [{first: second, second: first}.get(dim, dim) for dim in range(x.rank)])


@lowers("slice.Tensor")
def strided_slice(
    out: TensorType, x: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    dim = axis(dim, x.rank)
    size = x.shape[dim]
    taken = range(size)[start:end:step]
    if step == 1 or len(taken) == 1:
        return narrow(x, dim, taken.start, len(taken))
    # Each element taken is in the same column of a table with `step` columns.
    first = max(0, min(taken.start, size - len(taken) * step))
    length = min(size, len(taken) * step)
    table = pad(narrow(x, dim, first, length), dim, 0, len(taken) * step - length)
    table = reshape(table, resized(x.shape, dim, len(taken), step))
    return reshape(narrow(table, dim + 1, taken.start - first, 1), out.shape)


@lowers("select.int")
def select_one(out: TensorType, x: Value, dim: int, index: int) -> Value:
    dim = axis(dim, x.rank)
    return reshape(narrow(x, dim, index % x.shape[dim], 1), out.shape)


@lowers("split_with_sizes")
def split(out: TensorType, x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    dim = axis(dim, x.rank)
    empty = TensorType(resized(x.shape, dim, 0), x.dtype)
    return [
        narrow(x, dim, start, size) if size else refused(empty, f"a part of a split {empty.flaw()}")
        for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]


@lowers("cat", takes_empty=True)
def cat(out: TensorType, parts: Sequence[Value], dim: int) -> Value:
    parts, dim = [part.to(out.dtype) for part in parts], axis(dim, len(out.shape))
    joined = rejoined(parts, dim)
    return concat(parts, dim) if joined is None else joined


@lowers("stack")
def stack(out: TensorType, parts: Sequence[Value], dim: int) -> Value:
    dim = axis(dim, len(out.shape))
    return cat(out, [reshape(part, resized(out.shape, dim, 1)) for part in parts], dim)


@lowers("slice_scatter", takes_empty=True)
def slice_scatter(
    out: TensorType, x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    dim = axis(dim, x.rank)
    size = x.shape[dim]
    taken = range(size)[start:end:step]
    if not taken:
        return x
    part = filled(part, resized(x.shape, dim, len(taken)), x.dtype)
    first, stop = taken.start, taken[-1] + 1
    if stop - first == len(taken):
        return concat([narrow(x, dim, 0, first), part, narrow(x, dim, stop, size - stop)], dim)
    table = pad(reshape(part, resized(x.shape, dim, len(taken), 1)), dim + 1, 0, step - 1)
    spread = narrow(reshape(table, resized(x.shape, dim, len(taken) * step)), dim, 0, stop - first)
    offset = iota(x.shape, dim) - first
    replaced = (offset >= 0) & (offset < stop - first) & (offset / step * step).eq(offset)
    return select(replaced, pad(spread, dim, first, size - stop), x)


@lowers("select_scatter")
def select_scatter(out: TensorType, x: Value, part: Value, dim: int, index: int) -> Value:
    dim = axis(dim, x.rank)
    index %= x.shape[dim]
    return slice_scatter(out, x, reshape(part, resized(x.shape, dim, 1)), dim, index, index + 1, 1)


@lowers("constant_pad_nd", takes_empty=True)
def constant_pad(out: TensorType, x: Value, widths: Sequence[int], fill: Number) -> Value:
    if 0 in x.shape:
        return filled(fill, *out)
    for dim, before, after in zip(reversed(range(x.rank)), widths[::2], widths[1::2], strict=False):
        kept = x.shape[dim] + min(before, 0) + min(after, 0)
        if kept <= 0:
            return filled(fill, *out)
        x = pad(narrow(x, dim, max(-before, 0), kept), dim, max(before, 0), max(after, 0), fill)
    return x


@lowers("roll")
def roll(out: TensorType, x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        x, dims = reshape(x, [math.prod(x.shape)]), [0]
    for shift, dim in zip(shifts, dims, strict=True):
        dim = axis(dim, x.rank)
        moved = shift % x.shape[dim]
        rest = x.shape[dim] - moved
        x = concat([narrow(x, dim, rest, moved), narrow(x, dim, 0, rest)], dim)
    return reshape(x, out.shape)


@lowers("repeat")
def repeat(out: TensorType, x: Value, counts: Sequence[int]) -> Value:
    x = reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    tiled = [size for pair in zip(counts, x.shape, strict=True) for size in pair]
    return reshape(broadcast(x, tiled, range(1, len(tiled), 2)), out.shape)
