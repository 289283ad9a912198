"""Rewrites the ATen ops that have no entry in terms of those that have one."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .backward_ops import BACKWARD_OPS
from .ops import LOWERINGS

aten = torch.ops.aten

# PyTorch has decompositions for these ops, but its default table leaves them out.
_ALSO_DECOMPOSED = """
    affine_grid_generator batch_norm_backward col2im grid_sampler_2d im2col native_group_norm
    native_layer_norm reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d tril_indices triu_indices upsample_bicubic2d
    upsample_bilinear2d upsample_linear1d upsample_trilinear3d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
# Each of these views has an op that returns a copy, whose name has the suffix `_copy`.
_COPIED_VIEWS = """
    as_strided narrow permute select.int slice.Tensor split.Tensor unbind.int view view_as_complex
    view_as_real
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    table |= torch._decomp.get_decompositions([getattr(aten, n) for n in _ALSO_DECOMPOSED.split()])
    table |= BACKWARD_OPS | {
        aten.normal.Tensor_Tensor: _normal,
        aten.normal.Tensor_float: _normal,
        aten.normal.float_Tensor: _normal,
        aten.take.default: lambda x, index: aten.index(x.reshape(-1), [index]),
        aten._is_all_true.default: torch.all,
        aten._is_any_true.default: torch.any,
        aten.as_strided.default: _as_strided,
        aten.as_strided_scatter.default: _as_strided_scatter,
        aten.diagonal_scatter.default: _diagonal_scatter,
        aten.scatter.reduce: _scatter,
        aten.scatter.value_reduce: _scatter,
        aten._pdist_forward.default: _pdist,
        aten.index_reduce.default: _index_reduce,
        aten.embedding_renorm.default: _embedding_renorm,
    }
    for name, _, overload in (view.partition(".") for view in _COPIED_VIEWS.split()):
        copy, view = (getattr(aten, name + suffix) for suffix in ("_copy", ""))
        table[getattr(copy, overload or "default")] = getattr(view, overload or "default")
    return {op: decomposition for op, decomposition in table.items() if str(op) not in LOWERINGS}


def _viewed(
    x: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> tuple[list[int], torch.Tensor] | None:
    """The order of the dimensions of `x` in memory, which only tracing knows, and the positions
    in that order that a view takes. None if it might reach elements that are not those of `x`."""
    order = sorted(range(x.dim()), key=lambda dim: -x.stride()[dim])
    first = 0 if offset is None else offset - int(x.storage_offset())
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not x.permute(order).is_contiguous() or first < 0 or last >= x.numel():
        return None
    positions = torch.full((), first, device=x.device)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions.unsqueeze(-1) + torch.arange(size, device=x.device) * stride
    return order, positions


def _permutation_order(
    x: torch.Tensor, shape: Sequence[int], strides: Sequence[int], *_: Any
) -> list[int] | None:
    """The order of a view's dimensions in memory, if it takes each element once. Such a view is a
    reshape and a transpose, which a mesh can split."""
    order = sorted(range(len(shape)), key=lambda dim: -strides[dim])
    view = torch.empty_strided(shape, strides, device=x.device)
    return order if view.numel() == x.numel() and view.permute(order).is_contiguous() else None


def _as_strided(x: torch.Tensor, *view: Any) -> Any:
    if not (viewed := _viewed(x, *view)):
        return NotImplemented
    order, positions = viewed
    if own := _permutation_order(x, *view):
        reshaped = x.permute(order).reshape([positions.shape[dim] for dim in own])
        return reshaped.movedim(tuple(range(len(own))), own)
    return aten.index(x.permute(order).reshape(-1), [positions])


def _as_strided_scatter(x: torch.Tensor, source: torch.Tensor, *view: Any) -> Any:
    if not (viewed := _viewed(x, *view)):
        return NotImplemented
    order, positions = viewed
    if own := _permutation_order(x, *view):
        written = source.permute(own)
    else:
        written = aten.index_put(x.permute(order).reshape(-1), [positions], source)
    return written.reshape(x.permute(order).shape).movedim(tuple(range(x.dim())), order)


def _diagonal_scatter(x: torch.Tensor, source: torch.Tensor, *diagonal: int) -> Any:
    positions = torch.arange(x.numel(), device=x.device).view(x.shape).diagonal(*diagonal)
    return aten.index_put(x.reshape(-1), [positions], source).view(x.shape)


def _scatter(x: torch.Tensor, dim: int, index: torch.Tensor, source: Any, *, reduce: str) -> Any:
    if not isinstance(source, torch.Tensor):
        source = x.new_full(index.shape, source)
    return x.scatter_reduce(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


def _normal(mean: Any, deviation: Any = 1.0, *, generator: Any = None) -> Any:
    """As in PyTorch, its gradient is zero."""
    noise = torch.empty_like(mean + deviation).normal_(generator=generator)
    return (mean + deviation * noise).detach()


def _pdist(x: torch.Tensor, order: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    pairs = (x.index_select(0, rows)[:, None] for rows in (first, second))
    return aten._cdist_forward(*pairs, order, None).flatten()


def _index_reduce(
    x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, how: str, **options: bool
) -> torch.Tensor:
    along = [-1 if other == dim % x.dim() else 1 for other in range(x.dim())]
    return x.scatter_reduce(dim, index.long().view(along).expand_as(source), source, how, **options)


def _embedding_renorm(
    table: torch.Tensor, indices: torch.Tensor, limit: float, order: float
) -> torch.Tensor:
    norms = torch.linalg.vector_norm(table, order, 1, keepdim=True)
    is_read = torch.zeros_like(norms, dtype=torch.bool).index_fill(0, indices.flatten(), True)
    return torch.where(is_read & (norms > limit), table * (limit / (norms + 1e-7)), table)
