"""Ops on groups of elements, where the data says which element is in which group."""

from typing import Any

import torch

from ..primitives import (
    concat,
    greatest,
    least,
    move_last,
    narrow,
    pad,
    pick,
    reduce,
    required,
    reshape,
    resized,
    scan,
    scatter_add,
    unreduce,
)
from ..syntax import Number, TensorType
from ..value import Value, binary, broadcast, iota, refused, select, splat, widened
from .gradients import fixed
from .indexing import at_least_1d, cropped, scatter_add_along
from .layers import embedding
from .reductions import prod
from .registry import Unsupported, axis, lowers
from .sorting import searchsorted


def _members(x: Value, dim: int, group: Value, groups: int) -> tuple[Value, Value]:
    """Repeats `x` for each group, with `dim` last and the groups in its place, and marks the
    members. Nothing of that size is stored, as long as a reduction is all that reads it."""
    shape = (*resized(x.shape, dim, groups), x.shape[dim])
    dims = [other for other in range(x.rank + 1) if other != dim]
    x, group = (broadcast(move_last(value, dim), shape, dims) for value in (x, group))
    return x, group.eq(iota(shape, dim))


@lowers("scatter_reduce.two")
def scatter_reduce(
    out: TensorType, x: Value, dim: int, index: Value, source: Value, how: str, with_self: bool
) -> Value:
    x, index, dim = widened(at_least_1d(x)), at_least_1d(index), axis(dim, x.rank)
    source = widened(cropped(at_least_1d(source), index.shape))
    zeros = splat(0, x.shape, torch.int64)
    counts = scatter_add_along(zeros.type, zeros, dim, index, splat(1, index.shape, torch.int64))
    if how in ("sum", "mean"):
        result = scatter_add_along(
            x.type, x if with_self else zeros.to(x.dtype), dim, index, source
        )
        if how == "mean":
            divisor = binary("max", counts + int(with_self), 1).to(x.dtype)
            if not x.dtype.is_floating_point:
                result = result - select(result < 0, divisor - 1, 0)
            result = result / divisor
    else:
        neutral = {"prod": 1, "amax": least(x.dtype), "amin": greatest(x.dtype)}[how]
        spread, is_member = _members(source, dim, index.to(torch.int64), x.shape[dim])
        terms = select(is_member, spread, neutral)
        for other, size in enumerate(x.shape):
            terms = pad(terms, other, 0, size - terms.shape[other], neutral)
        if with_self:
            terms = concat([terms, reshape(x, (*x.shape, 1))], x.rank)
        result = prod(x.type, terms, -1) if how == "prod" else reduce(how[1:], terms, [x.rank])
        if how != "prod" and not with_self and x.dtype.is_floating_point:
            # PyTorch's gradient counts the element that was left out among the ties.
            own = reshape(select(x.eq(result), fixed(x), neutral), (*x.shape, 1))
            result = reduce(how[1:], concat([terms, own], x.rank), [x.rank])
    return reshape(select(counts > 0, result, x).to(out.dtype), out.shape)


def group_of(ends: Value, count: int) -> Value:
    """For each of `count` positions, how many of the ascending `ends` it has reached."""
    positions = iota([count], 0)
    return searchsorted(positions.type, ends, positions, False, True)


def _lengths(ends: Value) -> Value:
    """The distance of each of `ends` from the one before it, and of the first from 0."""
    count = ends.shape[0]
    return ends - pad(narrow(ends, 0, 0, count - 1), 0, 1, 0) if count > 1 else ends


def ascending(ends: Value, limit: int, name: str) -> Value:
    """`ends`, in a call that fails unless they divide `limit` elements into runs."""
    ends = ends.to(torch.int64)
    is_valid = (_lengths(ends) >= 0) & (ends <= limit)
    return required(ends, is_valid, f"the offsets of {name} must ascend within [0, {limit}]")


@lowers("repeat_interleave.Tensor")
def repeated_positions(out: TensorType, counts: Value, *_: Any) -> Value:
    counts, (size,) = counts.to(torch.int64), out.shape
    counts = required(counts, counts >= 0, "a count of repeat_interleave is negative")
    message = f"the counts of repeat_interleave do not add up to its output_size, {size}"
    ends = required(scan(counts, 0), reduce("sum", counts, [0]).eq(size), message)
    return binary("min", group_of(ends, size), counts.shape[0] - 1).to(out.dtype)


@lowers("segment_reduce")
def segment_reduce(
    out: TensorType,
    x: Value,
    how: str,
    lengths: Value | None,
    indices: Value | None,
    offsets: Value | None,
    dim: int,
    unsafe: bool,
    initial: Number | None,
) -> Value:
    if how not in ("sum", "mean"):
        raise Unsupported(f"with reduce='{how}': use scatter_reduce")
    dim = axis(dim, x.rank)
    size, count = x.shape[dim], out.shape[dim]
    if offsets is None:
        assert lengths is not None
        offsets = pad(scan(lengths.to(torch.int64), dim), dim, 1, 0)
        if not unsafe:
            message = f"the lengths of segment_reduce do not add up to {size}"
            offsets = required(offsets, narrow(offsets, dim, count, 1).eq(size), message)
    offsets = offsets.to(torch.int64)
    lengths = narrow(offsets, dim, 1, count) - narrow(offsets, dim, 0, count)
    offsets = required(offsets, lengths >= 0, "a length of segment_reduce is negative")
    # An element's slot is the number of offsets that it has reached. The first and the last slot
    # take the elements outside all segments.
    marks = splat(1, offsets.shape, torch.int64)
    marks = scatter_add(marks, [offsets], [*range(dim), -1], (*x.shape[:dim], size + 1))
    slots = broadcast(scan(narrow(marks, dim, 0, size), dim), x.shape, range(dim + 1))
    dims, shape = resized(range(x.rank), dim, -1), resized(x.shape, dim, count + 2)
    result = narrow(scatter_add(widened(x), [slots], dims, shape), dim, 1, count) + (initial or 0)
    if how == "mean":
        divisor = lengths if initial is None else binary("max", lengths, 1)
        result = result / broadcast(divisor.to(result.dtype), out.shape, range(dim + 1))
    return result.to(out.dtype)


@lowers("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    out: TensorType,
    table: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    has_last_offset: bool,
    padding: int,
) -> list[Value]:
    """`mode` is sum, mean or max. An empty bag gives 0."""
    bags, shape = out.shape[0], (*indices.shape, out.shape[1])
    rows = widened(embedding(out._replace(shape=shape), table, indices, -1, by_frequency, sparse))
    offsets = ascending(offsets, shape[0], "embedding_bag")
    starts_at_0 = narrow(offsets, 0, 0, 1).eq(0)
    offsets = required(offsets, starts_at_0, "the first offset of embedding_bag is not 0")
    bag = binary("max", group_of(offsets, indices.shape[0]) - 1, 0)
    counts = indices.to(torch.int64).ne(padding) & (bag < bags)
    bag = binary("min", bag, bags - 1)
    sizes = unreduce(scatter_add(counts.to(torch.int64), [bag], [-1], [bags]), out.shape, [1])
    if weights is not None:
        rows = rows * unreduce(widened(weights), shape, [1])
    if mode == 2:
        spread, is_member = _members(rows, 0, unreduce(select(counts, bag, -1), shape, [1]), bags)
        peak = reduce("max", select(is_member, spread, least(rows.dtype)), [2])
        wins = is_member & (spread.eq(unreduce(peak, spread.shape, [2])) | spread.ne(spread))
        first = reduce("min", select(wins, iota(spread.shape, 2), shape[0]), [2])
        result = pick(spread, first, 2)
    else:
        rows = select(unreduce(counts, shape, [1]), rows, 0)
        result = scatter_add(rows, [unreduce(bag, shape, [1])], [-1, 1], out.shape)
        result = result / (binary("max", sizes, 1).to(rows.dtype) if mode == 1 else 1)
    result = result.to(out.dtype)
    return [result, *[refused(out, "only the first result of embedding_bag is supported")] * 3]
