"""Reading and writing by index."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..primitives import (
    concat,
    gather,
    narrow,
    pad,
    reduce,
    required,
    reshape,
    resized,
    scan,
    scatter,
    scatter_add,
)
from ..syntax import Number, TensorType
from ..value import (
    Operand,
    Value,
    binary,
    broadcast,
    common_shape,
    filled,
    iota,
    select,
    splat,
    widened,
)
from .registry import Unsupported, axes, axis, lowers


class Selection(NamedTuple):
    """Elements of a tensor, as `ap.gather` and `ap.scatter_add` name them."""

    indices: list[Value]
    dims: list[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices[0].shape


def _along(dim: int, index: Value) -> Selection:
    """The selection of `torch.gather`."""
    return Selection([index.to(torch.int64)], list(resized(range(index.rank), dim, -1)))


def _advanced(x: Value, indices: Sequence[Value | None], *, wrap: bool = True) -> Selection:
    """The selection of `x[indices]`, where None stands for a full slice."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Unsupported("with a mask, unless it sets one value: use torch.where")
    block = common_shape(*given.values())
    sliced = [dim for dim in range(x.rank) if dim not in given]
    # The indices' dimensions stand in place of the indexed ones if those are adjacent, else first.
    at = min(given) if max(given) - min(given) + 1 == len(given) else 0
    shape = [x.shape[dim] for dim in sliced]
    shape[at:at] = block
    places = {dim: rank + len(block) * (rank >= at) for rank, dim in enumerate(sliced)}

    def spread(index: Value, size: int) -> Value:
        index = index.to(torch.int64)
        if wrap and not index.never_negative:
            index = select((index < 0) & (index >= -size), index + size, index)
        return broadcast(index, shape, range(at + len(block) - index.rank, at + len(block)))

    return Selection(
        [spread(index, x.shape[dim]) for dim, index in given.items()],
        [places.get(dim, -1) for dim in range(x.rank)],
    )


def _reached(selection: Selection, shape: Sequence[int]) -> list[int]:
    """The part of `shape` that a selection can name. Dimensions without an index may be shorter."""
    return [
        size if place < 0 else selection.shape[place]
        for size, place in zip(shape, selection.dims, strict=True)
    ]


def _padded(x: Value, shape: Sequence[int]) -> Value:
    for dim, size in enumerate(shape):
        x = pad(x, dim, 0, size - x.shape[dim])
    return x


def _scattered(source: Value, selection: Selection, shape: Sequence[int]) -> Value:
    """Zeros of `shape`, with `source` added."""
    return _padded(scatter_add(source, *selection, _reached(selection, shape)), shape)


def _added(x: Value, selection: Selection, source: Operand) -> Value:
    source = widened(filled(source, selection.shape, x.dtype))
    return (widened(x) + _scattered(source, selection, x.shape)).to(x.dtype)


def _filled_in(x: Value, selection: Selection, fill: Operand) -> Value:
    writes = _scattered(splat(1, selection.shape, torch.int64), selection, x.shape)
    return select(writes > 0, filled(fill, x.shape, x.dtype), x)


def _assigned(x: Value, selection: Selection, source: Operand) -> Value:
    if isinstance(source, Value) and source.splat is not None:
        return _filled_in(x, selection, splat(source.splat, (), source.dtype))
    if not isinstance(source, Value):
        return _filled_in(x, selection, source)
    part = cropped(x, _reached(selection, x.shape))
    written = scatter(part, filled(source, selection.shape, x.dtype), *selection)
    if part is x:
        return written
    is_reached = _padded(splat(1, part.shape, torch.int64), x.shape) > 0
    return select(is_reached, _padded(written, x.shape), x)


def cropped(x: Value, shape: Sequence[int], spared: int | None = None) -> Value:
    for dim, size in enumerate(shape):
        x = x if dim == spared else narrow(x, dim, 0, size)
    return x


def at_least_1d(x: Value) -> Value:
    return reshape(x, x.shape or [1])


def _slices(x: Value, dim: int, index: Value) -> Selection:
    """The selection of `torch.index_select`, in which no index counts from the end."""
    return _advanced(x, [*[None] * axis(dim, x.rank), at_least_1d(index)], wrap=False)


@lowers("index.Tensor _unsafe_index.Tensor")
def index(out: TensorType, x: Value, indices: Sequence[Value | None]) -> Value:
    return gather(x, *_advanced(x, indices))


@lowers("index_select")
def index_select(out: TensorType, x: Value, dim: int, index: Value) -> Value:
    x = at_least_1d(x)
    return reshape(gather(x, *_slices(x, dim, index)), out.shape)


@lowers("gather")
def gather_along(out: TensorType, x: Value, dim: int, index: Value, *_: Any) -> Value:
    x, index, dim = at_least_1d(x), at_least_1d(index), axis(dim, x.rank)
    return reshape(gather(cropped(x, index.shape, dim), *_along(dim, index)), out.shape)


@lowers("index_put _unsafe_index_put")
def index_put(
    out: TensorType, x: Value, indices: Sequence[Value | None], source: Value, accumulate: bool
) -> Value:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    dim, mask = given[0]
    if len(given) == 1 and mask.dtype == torch.bool and all(size == 1 for size in source.shape):
        fill = reshape(source, []).to(x.dtype)
        mask = broadcast(mask, x.shape, range(dim, dim + mask.rank))
        return select(mask, (widened(x) + widened(fill)).to(x.dtype) if accumulate else fill, x)
    selection = _advanced(x, indices)
    source = reshape(source, source.shape[max(0, source.rank - len(selection.shape)) :])
    return (_added if accumulate else _assigned)(x, selection, source)


@lowers("put")
def put(out: TensorType, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    x, index, source = (reshape(v, [math.prod(v.shape)]) for v in (x, index, source))
    return reshape(index_put(x.type, x, [index], source, accumulate), out.shape)


@lowers("index_add")
def index_add(
    out: TensorType, x: Value, dim: int, index: Value, source: Value, alpha: Number
) -> Value:
    x = at_least_1d(x)
    return reshape(_added(x, _slices(x, dim, index), widened(source) * alpha), out.shape)


@lowers("index_copy")
def index_copy(out: TensorType, x: Value, dim: int, index: Value, source: Value) -> Value:
    x = at_least_1d(x)
    return reshape(_assigned(x, _slices(x, dim, index), source), out.shape)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(out: TensorType, x: Value, dim: int, index: Value, fill: Operand) -> Value:
    x = at_least_1d(x)
    selection = _advanced(x, [*[None] * axis(dim, x.rank), at_least_1d(index)])
    return reshape(_filled_in(x, selection, fill), out.shape)


@lowers("max_unpool2d max_unpool3d")
def max_unpool(out: TensorType, x: Value, index: Value, size: Sequence[int], *_: Any) -> Value:
    planes = x.shape[: -len(size)]
    x, index = (reshape(v, (*planes, math.prod(x.shape[len(planes) :]))) for v in (x, index))
    zeros = splat(0, (*planes, math.prod(size)), x.dtype)
    return reshape(_assigned(zeros, _along(len(planes), index), x), out.shape)


@lowers("scatter_add")
def scatter_add_along(out: TensorType, x: Value, dim: int, index: Value, source: Value) -> Value:
    x, index = at_least_1d(x), at_least_1d(index)
    source = cropped(at_least_1d(source), index.shape)
    return reshape(_added(x, _along(axis(dim, x.rank), index), source), out.shape)


@lowers("scatter.src scatter.value")
def scatter_along(
    out: TensorType, x: Value, dim: int, index: Value, source: Value | Number
) -> Value:
    x, index = at_least_1d(x), at_least_1d(index)
    if isinstance(source, Value):
        source = cropped(at_least_1d(source), index.shape)
    return reshape(_assigned(x, _along(axis(dim, x.rank), index), source), out.shape)


@lowers("masked_scatter")
def masked_scatter(out: TensorType, x: Value, mask: Value, source: Value) -> Value:
    mask = reshape(broadcast(mask, out.shape), [math.prod(out.shape)])
    position = select(mask, scan(mask.to(torch.int64), 0) - 1, 0)
    size = math.prod(source.shape)
    message = f"the mask of masked_scatter selects more than the source's {size} elements"
    position = required(select(position < size, position, 0), position < size, message)
    taken = gather(reshape(source, [size]), [position], [-1])
    return select(reshape(mask, out.shape), reshape(taken, out.shape), x)


@lowers("nonzero_static")
def nonzero_static(out: TensorType, x: Value, count: int, fill: int) -> Value:
    is_set = reshape(x.to(torch.bool), [math.prod(x.shape)])
    ones = is_set.to(torch.int64)
    # What is not wanted goes to one more slot.
    slots = select(is_set, binary("min", scan(ones, 0) - 1, count), count)
    flat = narrow(scatter_add(iota(ones.shape, 0), [slots], [-1], [count + 1]), 0, 0, count)
    flat = reshape(flat, [count, 1])
    columns = (
        binary("rem", flat / math.prod(x.shape[dim + 1 :]), size)
        for dim, size in enumerate(x.shape)
    )
    return select(iota(out.shape, 0) < reduce("sum", ones, [0]), concat(columns, 1), fill)


@lowers("flip")
def flip(out: TensorType, x: Value, dims: Sequence[int]) -> Value:
    flipped = axes(dims, x.rank) if dims else []
    if not flipped:
        return x
    indices = [(x.shape[dim] - 1) - iota(x.shape, dim) for dim in flipped]
    return gather(x, indices, [-1 if dim in flipped else dim for dim in range(x.rank)])


@lowers("diagonal")
def diagonal(out: TensorType, x: Value, offset: int, first: int, second: int) -> Value:
    starts = {axis(first, x.rank): max(-offset, 0), axis(second, x.rank): max(offset, 0)}
    indices = [iota(out.shape, x.rank - 2) + starts[dim] for dim in sorted(starts)]
    sliced = [dim for dim in range(x.rank) if dim not in starts]
    return gather(x, indices, [-1 if dim in starts else sliced.index(dim) for dim in range(x.rank)])


@lowers("unfold")
def unfold(out: TensorType, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return reshape(x, out.shape)
    dim = axis(dim, x.rank)
    position = iota(out.shape, dim) * step + iota(out.shape, x.rank)
    return gather(x, [position], resized(range(x.rank), dim, -1))
