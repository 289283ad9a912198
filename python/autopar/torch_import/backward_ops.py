"""Decompositions of the ATen ops that compute a gradient, where PyTorch has none.

The compiler differentiates forward ops itself. These arise where a model calls them, as its own
backward passes do.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .ops.registry import each_of

aten = torch.ops.aten
Sizes = Sequence[int]


def _cropped(x: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return x[tuple(slice(size) for size in like.shape)]


def _convolution(
    gradient: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    bias_shape: Sizes | None,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[torch.Tensor | None, ...]:
    rank = x.dim() - 2
    strides, padding, dilations = (each_of(v, rank) for v in (strides, padding, dilations))
    large, small = (gradient, x) if transposed else (x, gradient)
    sizes = (tensor.shape[2:] for tensor in (large, small, weight))
    unreached = [
        size + 2 * pad - (count - 1) * stride - (taps - 1) * step - 1
        for size, count, taps, stride, pad, step in zip(
            *sizes, strides, padding, dilations, strict=True
        )
    ]
    none = [0] * rank
    settings = strides, padding, dilations, not transposed, none if transposed else unreached
    of_input = aten.convolution(gradient, weight, None, *settings, groups)
    # For the weight, the batch and the channels swap roles, and so do strides and dilations.
    images = large.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    settings = dilations, padding, strides, False, none
    of_weight = aten.convolution(images, small.transpose(0, 1), None, *settings, groups)
    results = (
        _cropped(of_input, x),
        _cropped(of_weight.transpose(0, 1), weight),
        gradient.sum([0, *range(2, x.dim())]),
    )
    return tuple(result if want else None for result, want in zip(results, wanted, strict=True))


def _transposed(
    gradient: torch.Tensor,
    sizes: Sizes,
    along: Callable[[torch.Tensor, int], torch.Tensor],
) -> torch.Tensor:
    """The gradient of a linear op that treats the last dimensions, of `sizes`, independently.
    `along(image, number)` does to an image's last dimension what the op does to dimension `number`.
    Applied to the identity, it gives that dimension's matrix."""
    for number, size in enumerate(sizes):
        identity = torch.eye(size, dtype=gradient.dtype, device=gradient.device)
        matrix, dim = along(identity[None, None], number)[0, 0], number - len(sizes)
        gradient = (gradient.movedim(dim, -1) @ matrix.T).movedim(-1, dim)
    return gradient


def _average_pool(
    rank: int,
    gradient: torch.Tensor,
    x: torch.Tensor,
    window: Sizes,
    strides: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> torch.Tensor:
    def along(rows: torch.Tensor, number: int) -> Any:
        size, stride, pad = (each_of(v, rank)[number] for v in (window, strides or window, padding))
        grid = [1, size], [1, stride], [0, pad]
        return aten.avg_pool2d(rows, *grid, ceil_mode, counts_padding, divisor and 1)

    return _transposed(gradient, x.shape[-rank:], along) / (divisor or 1)


def _adaptive_average_pool(rank: int, gradient: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    def along(rows: torch.Tensor, number: int) -> Any:
        return aten._adaptive_avg_pool2d(rows, [rows.shape[2], gradient.shape[number - rank]])

    return _transposed(gradient, x.shape[-rank:], along)


def _replication_pad(gradient: torch.Tensor, x: torch.Tensor, widths: Sizes) -> torch.Tensor:
    rank = len(widths) // 2

    def along(rows: torch.Tensor, number: int) -> Any:
        at = 2 * (rank - 1 - number)
        return aten.replication_pad2d(rows, [*widths[at : at + 2], 0, 0])

    return _transposed(gradient, x.shape[-rank:], along)


def _resize(
    forward: Any, gradient: torch.Tensor, counts: Sizes, shape: Sizes, *settings: Any
) -> torch.Tensor:
    """`forward` resizes images. `settings` are align_corners, if it has that, and the scales."""
    # Tracing does not decompose a nearest resize that another decomposition calls.
    forward = torch._decomp.decomposition_table.get(forward, forward)
    flags = [setting for setting in settings if isinstance(setting, bool)]
    scales = [*settings[len(flags) :], *[None] * len(counts)]

    def along(rows: torch.Tensor, number: int) -> Any:
        return forward(rows, [rows.shape[2], counts[number]], *flags, None, scales[number])

    return _transposed(gradient, shape[2:], along)


def _max_pool(rank: int, gradient: torch.Tensor, x: torch.Tensor, *settings: Any) -> torch.Tensor:
    planes, positions = torch.zeros_like(x).flatten(-rank), settings[-1].flatten(-rank)
    return planes.scatter_add(-1, positions, gradient.flatten(-rank)).reshape(x.shape)


def _shrink(gradient: torch.Tensor, x: torch.Tensor, bound: float) -> torch.Tensor:
    return torch.where(x.abs() <= bound, 0, gradient)


def _masked_scatter(gradient: torch.Tensor, mask: torch.Tensor, shape: Sizes) -> torch.Tensor:
    mask, zeros = mask.expand_as(gradient).flatten(), gradient.new_zeros(shape).flatten()
    positions = torch.where(mask, mask.cumsum(0) - 1, 0)
    return zeros.scatter_add(0, positions, torch.where(mask, gradient.flatten(), 0)).view(shape)


_RESIZES = {
    aten.upsample_nearest2d: "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    aten._upsample_nearest_exact2d: "_upsample_nearest_exact1d _upsample_nearest_exact2d "
    "_upsample_nearest_exact3d",
    aten.upsample_bilinear2d: "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    aten.upsample_bicubic2d: "upsample_bicubic2d",
    aten._upsample_bilinear2d_aa: "_upsample_bilinear2d_aa",
    aten._upsample_bicubic2d_aa: "_upsample_bicubic2d_aa",
}
_BY_RANK: dict[str, Callable[..., torch.Tensor]] = {
    "avg_pool{}d": _average_pool,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
    "max_pool{}d_with_indices": _max_pool,
    "adaptive_max_pool{}d": _max_pool,
}
_BY_FORWARD_NAME: dict[str, Any] = {
    "convolution": _convolution,
    "hardshrink": _shrink,
    "softshrink": _shrink,
    "masked_scatter": _masked_scatter,
    **{f"replication_pad{rank}d": _replication_pad for rank in (1, 2, 3)},
    **{
        name.format(rank): functools.partial(function, rank)
        for name, function in _BY_RANK.items()
        for rank in (2, 3)
    },
    **{
        name: functools.partial(_resize, forward.default)
        for forward, names in _RESIZES.items()
        for name in names.split()
    },
}
BACKWARD_OPS: dict[Any, Any] = {
    getattr(aten, f"{name}_backward").default: function
    for name, function in _BY_FORWARD_NAME.items()
}
