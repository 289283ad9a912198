"""Maxima and averages over windows of the last one, two or three dimensions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import syntax
from ..primitives import gather, narrow, reduce, reshape, unreduce
from ..syntax import TensorType
from ..value import Value, broadcast, constant, functional, iota, select, splat, unary, widened
from .indexing import cropped
from .registry import Unsupported, each_of, lowers

Sizes = Sequence[int]
# For each pooled dimension, and each result along it, the positions that its window covers.
Spans = Sequence[Sequence[range]]


class _Grid(NamedTuple):
    """Evenly spaced windows. The fields are the attributes of `ap.pool`."""

    window: Sizes
    strides: Sizes
    padding: Sizes
    dilations: Sizes

    @staticmethod
    def of(rank: int, window: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes) -> "_Grid":
        return _Grid(*(each_of(v, rank) for v in (window, strides or window, padding, dilations)))

    def pool(self, combiner: str, x: Value, shape: Sizes) -> Value:
        if not x.dtype.is_floating_point:
            raise Unsupported("on integers: convert them to floating point")
        batch = (1,) * (len(self.window) + 2 - x.rank)
        attributes = ", ".join(syntax.array(*field) for field in self._asdict().items())
        text = f"pool {combiner} %_ {{{attributes}}}"
        return reshape(functional(text, [reshape(x, batch + x.shape)], (*batch, *shape)), shape)

    def spans(self, x: Value, shape: Sizes, *, with_padding: bool = False) -> Spans:
        spans = []
        for dim, (size, stride, pad, step) in enumerate(zip(*self, strict=True), -len(self.window)):
            low, high = -pad * with_padding, x.shape[dim] + pad * with_padding
            starts = range(-pad, shape[dim] * stride - pad, stride)
            spans.append([_within(range(s, s + size * step, step), low, high) for s in starts])
        return spans


def _within(span: range, low: int, high: int) -> range:
    skipped = len(range(span.start, low, span.step))
    return range(span.start + skipped * span.step, min(span.stop, high), span.step)


def _adaptive_spans(x: Value, shape: Sizes, rank: int) -> Spans:
    return [
        [range(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]
        for size, count in zip(x.shape[-rank:], shape[-rank:], strict=True)
    ]


def _table(rows: Sequence[Any], shape: Sizes, dims: Sizes) -> Value:
    return broadcast(constant(torch.tensor(rows, device="cpu")), shape, dims)


def _averaged(sums: Value, spans: Spans) -> Value:
    counts = (
        _table([len(span) for span in along], sums.shape[-len(spans) :], [dim])
        for dim, along in enumerate(spans)
    )
    return sums / functools.reduce(operator.mul, counts).to(sums.dtype)


def _windows(x: Value, spans: Spans) -> tuple[Value, Value, Value]:
    """Gives each window trailing dimensions of its own, where a short one repeats its last element.

    Returns the elements, their positions in the flattened plane, and which are not repeats.
    """
    kept = x.rank - len(spans)
    widths = [max(map(len, along)) for along in spans]
    shape = (*x.shape[:kept], *map(len, spans), *widths)
    positions, fresh = [], []
    for dim, (along, width) in enumerate(zip(spans, widths, strict=True), kept):
        if not all(along):
            raise Unsupported("with a window that holds only padding")
        dims = [dim, dim + len(spans)]
        rows = [[span[min(n, len(span) - 1)] for n in range(width)] for span in along]
        positions.append(_table(rows, shape, dims))
        fresh.append(_table([[n < len(span) for n in range(width)] for span in along], shape, dims))
    flat = positions[0]
    for position, size in zip(positions[1:], x.shape[kept + 1 :], strict=True):
        flat = flat * size + position
    elements = gather(x, positions, [*range(kept), *[-1] * len(spans)])
    return elements, flat, functools.reduce(operator.and_, fresh)


def _position_of_maximum(x: Value, spans: Spans) -> Value:
    return _winner(x, *_windows(x, spans)[:2])


def _winner(x: Value, elements: Value, flat: Value) -> Value:
    """As in PyTorch, the first of equal elements wins, and the last NaN."""
    elements, dims = unary("stop_gradient", elements), range(x.rank, elements.rank)
    wins = elements.eq(unreduce(reduce("max", elements, dims), elements.shape, dims))
    last_nan = reduce("max", select(elements.ne(elements), flat, -1), dims)
    return select(
        last_nan < 0, reduce("min", select(wins, flat, math.prod(x.shape)), dims), last_nan
    )


def _at(x: Value, position: Value, rank: int) -> Value:
    """The elements at positions in the flattened last `rank` dimensions."""
    planes = reshape(x, (*x.shape[:-rank], math.prod(x.shape[-rank:])))
    return gather(planes, [position], [*range(x.rank - rank), -1])


@lowers("fractional_max_pool2d fractional_max_pool3d", keeps_f32=True)
def fractional_maximum(
    out: TensorType, x: Value, window: Sizes, counts: Sizes, draws: Value
) -> tuple[Value, Value]:
    """Each plane has a draw in [0, 1) for each dimension, which shifts its windows there."""
    rank = draws.shape[-1]
    kept, window = x.rank - rank, each_of(window, rank)
    shape = (*out.shape, *window)
    flat = splat(0, shape, torch.int64)
    for number, width in enumerate(window):
        dim = kept + number
        count, room = out.shape[dim], x.shape[dim] - width
        # For images, the draw for the width comes first.
        draw = narrow(draws, 2, 1 - number if rank == 2 else number, 1)
        draw = reshape(cropped(draw, (1, *x.shape[:kept])[-2:]), (*x.shape[:kept], 1))
        index, step = iota([count], 0), room / max(count - 1, 1)
        start = ((index.to(x.dtype) + draw) * step).to(torch.int64) - (draw * step).to(torch.int64)
        start = broadcast(select(index < count - 1, start, room), shape, [*range(kept), dim])
        flat = flat * x.shape[dim] + start + iota(shape, dim + rank)
    position = _winner(x, _at(x, flat, rank), flat)
    return _at(x, position, rank), position


def _register(rank: int) -> None:
    def grid_of(window: Sizes, strides: Sizes, padding: Sizes, dilations: Sizes, *_: Any) -> _Grid:
        return _Grid.of(rank, window, strides, padding, dilations)

    @lowers(f"max_pool{rank}d")
    def maximum(out: TensorType, x: Value, *settings: Any) -> Value:
        return grid_of(*settings).pool("max", x, out.shape)

    @lowers(f"max_pool{rank}d_with_indices")
    def maximum_with_indices(out: TensorType, x: Value, *settings: Any) -> tuple[Value, Value]:
        grid = grid_of(*settings)
        return grid.pool("max", x, out.shape), _position_of_maximum(x, grid.spans(x, out.shape))

    @lowers(f"avg_pool{rank}d")
    def average(
        out: TensorType,
        x: Value,
        window: Sizes,
        strides: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        counts_padding: bool,
        divisor: int | None = None,
    ) -> Value:
        grid = grid_of(window, strides, padding, [1])
        sums = grid.pool("sum", widened(x), out.shape)
        if divisor:
            return (sums / divisor).to(out.dtype)
        return _averaged(sums, grid.spans(x, out.shape, with_padding=counts_padding)).to(out.dtype)

    @lowers(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average(out: TensorType, x: Value, *_: Any) -> Value:
        x, spans = widened(x), _adaptive_spans(x, out.shape, rank)
        sizes = list(zip(x.shape[-rank:], out.shape[-rank:], strict=True))
        if all(size % count == 0 for size, count in sizes):
            tiles = [n for size, count in sizes for n in (count, size // count)]
            tiled = reshape(x, (*x.shape[:-rank], *tiles))
            sums = reduce("sum", tiled, range(x.rank - rank + 1, tiled.rank, 2))
        else:
            elements, _flat, fresh = _windows(x, spans)
            sums = reduce("sum", select(fresh, elements, 0), range(x.rank, elements.rank))
        return _averaged(sums, spans).to(out.dtype)

    @lowers(f"adaptive_max_pool{rank}d")
    def adaptive_maximum(out: TensorType, x: Value, *_: Any) -> tuple[Value, Value]:
        position = _position_of_maximum(x, _adaptive_spans(x, out.shape, rank))
        return _at(x, position, rank), position


for _rank in (1, 2, 3):
    _register(_rank)
