"""Reads and writes by a mask that depends on the data, where the count of its elements is known.

Such a mask puts image features among the tokens, for example. If it selects equally many in each
row of the example batch, the program assumes and checks that of every batch. Each row then has its
own part of the values, so ranks exchange nothing, and micro-batches are possible.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .dispatch import eagerly
from .failures import IMPORT_AGAIN

# Gives the values that a tensor has in the example batch, if they follow from the inputs alone.
Example = Callable[[Tensor], Tensor | None]


class Selection(NamedTuple):
    """`source[mask]`, where the mask has the first dimensions of the source."""

    source: Tensor
    mask: Tensor


def leading_mask(indices: Sequence[Tensor | None]) -> Tensor | None:
    """The mask of `x[mask]` or `x[mask, :]`."""
    mask, *rest = indices
    is_mask = mask is not None and mask.dtype == torch.bool and mask.dim() > 0
    return mask if is_mask and all(index is None for index in rest) else None


def _is_even(mask: Tensor, count: int, example: Example) -> bool:
    if mask.dim() < 2 or len(mask) < 2 or count % len(mask) or (values := example(mask)) is None:
        return False
    with eagerly():
        return bool((values.flatten(1).sum(1) == count // len(values)).all())


def _in_rows(mask: Tensor, count: int, example: Example) -> Tensor:
    """The mask as a matrix, whose rows are checked to share `count` elements equally."""
    if _is_even(mask, count, example):
        rows = mask.flatten(1)
        message = (
            f"a mask selects {count // len(rows)} elements in each row of the example batch, as "
            f"for the tokens of its images, but not in this batch: {IMPORT_AGAIN}"
        )
    else:
        rows = mask.reshape(1, -1)
        message = f"a mask must select {count} elements, one for each of the values"
    torch._assert_async((rows.sum(1) == count // len(rows)).all(), message)
    return rows


def _gathered(rows: Tensor, positions: Tensor) -> Tensor:
    return rows.gather(1, positions[..., None].expand(-1, -1, rows.shape[2]))


def _placed(x: Tensor, mask: Tensor, values: Tensor, example: Example) -> Tensor:
    """`x`, with the rows of `values` where the mask is true."""
    rows = _in_rows(mask, len(values), example)
    values = values.reshape(len(rows), len(values) // len(rows), -1)
    positions = (rows.cumsum(1) - 1).clamp(0, values.shape[1] - 1)
    return torch.where(_spread(mask, x), _gathered(values, positions).reshape(x.shape), x)


def _spread(mask: Tensor, x: Tensor) -> Tensor:
    return mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim()))


def packed(rows: Tensor, mask: Tensor, width: int) -> Tensor:
    """The first `width` integers that the mask selects in each row, and then zeros."""
    positions = mask.cumsum(1) - 1
    is_kept = mask & (positions < width)
    return rows.new_zeros(len(rows), width).scatter_add(1, positions * is_kept, rows * is_kept)


def taken(selection: Selection, count: int, example: Example) -> Tensor:
    """The selection, which is checked to have `count` elements."""
    source, mask = selection
    rows = _in_rows(mask, count, example)
    columns = torch.arange(rows.shape[1], device=rows.device).expand_as(rows)
    positions = packed(columns, rows, count // len(rows))
    chosen = _gathered(source.reshape(*rows.shape, -1), positions)
    return chosen.reshape(count, *source.shape[mask.dim() :])


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, example: Example) -> Any:
    """Keeps the rows apart, if the example allows it."""
    if mask.dtype != torch.bool or x.dtype != source.dtype or 0 in (x.numel(), source.numel()):
        return NotImplemented
    if torch.broadcast_shapes(x.shape, mask.shape) != x.shape:
        return NotImplemented
    mask = mask.expand_as(x)
    while mask.dim() > 2 and (mask.stride(-1) == 0 or mask.shape[-1] == 1):
        mask = mask.select(-1, 0)
    count, rest = divmod(source.numel(), x.numel() // mask.numel())
    # A source with room for every element says nothing about how many the mask selects.
    if rest or count == mask.numel() or not _is_even(mask, count, example):
        return NotImplemented
    return _placed(x, mask, source.reshape(count, -1), example)


def assigned(x: Tensor, mask: Tensor, values: Tensor, example: Example) -> Any:
    """`x` after `x[mask] = values`."""
    element = x.shape[mask.dim() :]
    if mask.shape != x.shape[: mask.dim()] or x.dtype != values.dtype or not values.numel():
        return NotImplemented
    if values.dim() <= len(element) or values.shape[0] == 1 == values.dim() - len(element):
        return torch.where(_spread(mask, x), values.expand(1, *element).squeeze(0), x)
    if values.dim() > len(element) + 1:
        return NotImplemented
    return _placed(x, mask, values.expand(-1, *element), example)


def permuted(x: Tensor, order: Tensor, known: Tensor) -> Any:
    """`x[order]` as a gather within equal blocks of rows, if no row leaves its block.

    `known` has the values of `order`. A mesh can split the blocks, such as a batch's images.
    """
    with eagerly():
        places = torch.arange(len(known))
        sizes = (n for n in range(1, len(known) // 2 + 1) if len(known) % n == 0)
        size = next((n for n in sizes if (known // n).equal(places // n)), None)
    if size is None:
        return NotImplemented
    blocks = x.reshape(len(x) // size, size, -1)
    return _gathered(blocks, order.long().reshape(-1, size) % size).reshape(x.shape)
