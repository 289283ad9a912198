"""Builders of the `ap` ops that move, reduce and index. Dimensions are never negative here."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from . import syntax
from .syntax import Number
from .value import Value, broadcast, derived, functional, iota, plain, select, splat, widened


def resized(shape: Sequence[int], dim: int, *sizes: int) -> tuple[int, ...]:
    """`shape` with `sizes` in place of dimension `dim`."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def _moved(text: str, x: Value, shape: Sequence[int]) -> Value:
    if x.splat is not None:
        return splat(x.splat, shape, x.dtype)
    return replace(derived(text, x, shape), never_negative=x.never_negative)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else _moved("reshape %_", x, shape)


def transpose(x: Value, dims: Sequence[int]) -> Value:
    if list(dims) == list(range(x.rank)):
        return x
    return _moved(f"transpose %_ dims {syntax.integers(dims)}", x, [x.shape[dim] for dim in dims])


def move_last(x: Value, dim: int) -> Value:
    return transpose(x, [*(other for other in range(x.rank) if other != dim), dim])


def narrow(x: Value, dim: int, start: int, length: int) -> Value:
    if length == x.shape[dim]:
        return x
    return _moved(f"slice %_ dim {dim} start {start}", x, resized(x.shape, dim, length))


def concat(parts: Iterable[Value], dim: int) -> Value:
    """Empty parts are dropped, whatever their rank."""
    kept = [part for part in parts if 0 not in part.shape]
    if len(kept) == 1:
        return kept[0]
    shape = resized(kept[0].shape, dim, sum(part.shape[dim] for part in kept))
    return functional(f"concat {', '.join(['%_'] * len(kept))} dim {dim}", kept, shape)


def pad(x: Value, dim: int, before: int, after: int, fill: Number = 0) -> Value:
    if before == after == 0:
        return x
    if fill == 0:
        shape = resized(x.shape, dim, before + x.shape[dim] + after)
        return derived(f"pad %_ dim {dim} start {before}", x, shape)
    head, tail = (splat(fill, resized(x.shape, dim, size), x.dtype) for size in (before, after))
    return concat([head, x, tail], dim)


def reduce(combiner: str, x: Value, dims: Iterable[int]) -> Value:
    dims = sorted(dims)
    return reduce_with(f"reduce {combiner}", x, dims) if dims else x


def reduce_with(op: str, x: Value, dims: Sequence[int], **attributes: float) -> Value:
    """An op such as `ap.prod`, whose result lacks the ascending `dims`."""
    shape = [size for dim, size in enumerate(x.shape) if dim not in dims]
    return derived(f"{op} %_ dims {syntax.integers(dims)}{syntax.floats(attributes)}", x, shape)


def least(dtype: torch.dtype) -> Number:
    """The identity element of `max`."""
    if dtype.is_floating_point:
        return -math.inf
    return False if dtype == torch.bool else torch.iinfo(dtype).min


def greatest(dtype: torch.dtype) -> Number:
    """The identity element of `min`."""
    if dtype.is_floating_point:
        return math.inf
    return True if dtype == torch.bool else torch.iinfo(dtype).max


def scan(x: Value, dim: int) -> Value:
    return plain(f"scan %_ dim {dim}", [x], x.type)


def unreduce(reduced: Value, shape: Sequence[int], dims: Sequence[int]) -> Value:
    """Repeats the result of a reduction along the dimensions that it removed from `shape`."""
    return broadcast(reduced, shape, [dim for dim in range(len(shape)) if dim not in dims])


def positions_equal(index: Value, shape: Sequence[int], dim: int) -> Value:
    """True at the one position along `dim` that `index`, which lacks that dimension, names."""
    return iota(shape, dim).eq(unreduce(index, shape, [dim]))


def pick(x: Value, index: Value, dim: int) -> Value:
    """One element along `dim`. As a masked sum it splits along `dim`, and its gradient fuses."""
    chosen = select(positions_equal(index, x.shape, dim), widened(x), 0)
    return reduce("sum", chosen, [dim]).to(x.dtype)


def gather(x: Value, indices: Sequence[Value], dims: Sequence[int]) -> Value:
    return functional(_indexed("gather", indices, dims), [x, *indices], indices[0].shape)


def scatter_add(
    x: Value, indices: Sequence[Value], dims: Sequence[int], shape: Sequence[int]
) -> Value:
    return functional(_indexed("scatter_add", indices, dims), [x, *indices], shape)


def scatter(x: Value, updates: Value, indices: Sequence[Value], dims: Sequence[int]) -> Value:
    return functional(_indexed("scatter %_,", indices, dims), [x, updates, *indices], x.shape)


def _indexed(name: str, indices: Sequence[Value], dims: Sequence[int]) -> str:
    return f"{name} %_[{', '.join(['%_'] * len(indices))}] dims {syntax.integers(dims)}"


def checked(result: Value, index: Value, limit: int) -> Value:
    """`result`, in a call that fails unless every element of `index` is in [0, limit)."""
    index = index.to(torch.int64)
    text = f"ap.check_index %_ below {limit} : {index.type}"
    return _guarded(result, Value(index.type, text, [index], has_result=False))


def assertion(condition: Value, message: str) -> Value:
    """An op without a result, which fails the call unless every element of `condition` is true."""
    condition = condition.to(torch.bool)
    printable = message.encode(errors="backslashreplace").decode() or "an assertion failed"
    text = f"ap.assert %_, {syntax.string(printable)} : {condition.type}"
    return Value(condition.type, text, [condition], has_result=False)


def required(result: Value, condition: Value, message: str) -> Value:
    """`result`, in a call that fails with `message` unless every element of `condition` is true."""
    return _guarded(result, assertion(condition, message))


def _guarded(result: Value, check: Value) -> Value:
    """An identity carries the check, since `result` may have other users or be a random draw."""
    same = derived("reshape %_", result, result.shape)
    return replace(same, checks=[check], never_negative=result.never_negative)
