"""`grid_sample` of volumes. For images, PyTorch has a decomposition."""

import functools
import itertools
import operator
from typing import NamedTuple

import torch

from ..primitives import gather, narrow, reshape, unreduce
from ..syntax import TensorType
from ..value import Value, binary, select, unary, widened
from .gradients import straight_through
from .registry import Unsupported, lowers

# ATen names a mode by its position here.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


class _Tap(NamedTuple):
    """One of the neighbours of each sample along one dimension."""

    position: Value
    weight: Value
    is_inside: Value


def _reflected(x: Value, low: float, span: int) -> Value:
    distance = select(x < low, low - x, x - low)
    rest = binary("rem", distance, span)
    is_mirrored = binary("rem", unary("floor", distance / span), 2).ne(0)
    return select(is_mirrored, span - rest, rest) + low


def _coordinate(x: Value, size: int, padding: str, aligned: bool) -> Value:
    """Turns [-1, 1] into a count of elements. As in PyTorch, one on the border has no gradient."""
    x = (x + 1) / 2 * (size - 1) if aligned else ((x + 1) * size - 1) / 2
    if padding == "reflection" and size > 1:
        x = _reflected(x, 0, size - 1) if aligned else _reflected(x, -0.5, size)
    return x if padding == "zeros" else select(x <= 0, 0, select(x >= size - 1, size - 1, x))


def _taps(x: Value, size: int, mode: str) -> list[_Tap]:
    if mode == "nearest":
        nearest = unary("round", x)
        weighted = [(nearest, straight_through(1, nearest))]
    else:
        below = unary("floor", x)
        weighted = [(below, below + 1 - x), (below + 1, x - below)]
    taps = []
    for place, weight in weighted:
        is_inside = (place >= 0) & (place < size)
        index = select(is_inside, place, 0).to(torch.int64)
        taps.append(_Tap(index, select(is_inside, weight, 0), is_inside))
    return taps


@lowers("grid_sampler_3d", keeps_f32=True)
def grid_sample(
    out: TensorType, x: Value, grid: Value, mode: int, padding: int, aligned: bool
) -> Value:
    if _MODES[mode] == "bicubic":
        raise Unsupported("in the mode bicubic")
    x, grid, taps = widened(x), widened(grid), []
    # The grid names the last dimension first.
    for place, size in zip((2, 1, 0), x.shape[2:], strict=True):
        along = reshape(narrow(grid, grid.rank - 1, place, 1), grid.shape[:-1])
        taps += [_taps(_coordinate(along, size, _PADDINGS[padding], aligned), size, _MODES[mode])]

    def in_each_channel(value: Value) -> Value:
        return unreduce(value, out.shape, [1])

    terms = []
    for corner in itertools.product(*taps):
        indices, weights, are_inside = zip(*corner, strict=True)
        elements = gather(x, list(map(in_each_channel, indices)), [0, 1, -1, -1, -1])
        is_inside = in_each_channel(functools.reduce(operator.and_, are_inside))
        weight = in_each_channel(functools.reduce(operator.mul, weights))
        terms.append(select(is_inside, elements, 0) * weight)
    return functools.reduce(Value.__add__, terms).to(out.dtype)
