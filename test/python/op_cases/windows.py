import math

import torch
import torch.nn.functional as F

aten = torch.ops.aten

CONVOLUTIONS = {
    "1d": lambda cube, taps, row: F.conv1d(cube, taps, row[:4], stride=2, padding=1),
    "1d_causal_depthwise": lambda cube, taps: F.conv1d(cube, taps[0, :, None], padding=2, groups=5),
    "2d": lambda photo, filters, row: F.conv2d(photo, filters.repeat(1, 2, 1, 1), row[:6]),
    "2d_strided": lambda photo, filters: F.conv2d(photo[:, :2], filters, None, (2, 3), (1, 2)),
    "2d_dilated": lambda photo, filters: F.conv2d(photo[:, :2], filters, None, 1, 1, (2, 3)),
    "2d_grouped": lambda photo, filters, row: F.conv2d(photo, filters, row[:6], 2, 1, groups=2),
    "2d_multiplier": lambda photo, filters: F.conv2d(photo[:, :3], filters[:, :1], groups=3),
    "2d_pointwise": lambda photo, matrix: F.conv2d(photo, matrix[..., None, None], stride=2),
    "2d_patches": lambda photo, filters: F.conv2d(photo[:, :2], filters, stride=(3, 2)),
    "2d_same": lambda photo, filters: F.conv2d(photo, filters, padding="same", groups=2),
    "2d_valid_unbatched": lambda photo, filters: F.conv2d(photo[0, :2], filters, padding="valid"),
    "3d": lambda volume, filters: F.conv3d(volume, filters.view(3, 2, 2, 3, 2), None, (1, 2, 1), 1),
    "transposed_1d": lambda cube, taps, row: F.conv_transpose1d(
        cube[:, :4], taps, row[:5], 3, 1, output_padding=2
    ),
    "transposed_2d": lambda photo, filters: F.conv_transpose2d(photo, filters[:4], stride=2),
    "transposed_grouped": lambda photo, filters, row: F.conv_transpose2d(
        photo, filters[:4], row[:4], (2, 1), (1, 2), (1, 0), groups=2, dilation=(1, 2)
    ),
    "transposed_3d_unbatched": lambda volume, filters: F.conv_transpose3d(
        volume[0], filters.view(2, 3, 2, 3, 2), stride=(2, 1, 2), padding=(0, 1, 1)
    ),
}

POOLS = {
    "max_1d": lambda cube, x: (F.max_pool1d(cube, 3, 2, 1), F.max_pool1d(x, 2)),
    "max_2d": lambda photo: F.max_pool2d(photo, 3, 2, 1),
    "max_of_negatives": lambda positive: F.max_pool2d(-positive[None], 2, 1, 1),
    "max_picks_the_first": lambda ties: F.max_pool2d(ties[None, None], (2, 3), 1),
    "max_ceil_dilated": lambda photo: F.max_pool2d(photo, 2, (2, 3), 1, (2, 1), ceil_mode=True),
    "max_3d": lambda volume: F.max_pool3d(volume, (2, 3, 2), 2, (0, 1, 1)),
    "indices_1d": lambda ties: F.max_pool1d(ties, 3, 2, 1, return_indices=True),
    "indices_2d": lambda photo: F.max_pool2d(photo, 3, 2, 1, 2, True, return_indices=True),
    "indices_3d": lambda volume: F.max_pool3d(volume, 2, return_indices=True),
    "indices_of_nan": lambda special: F.max_pool2d(special[None], 3, 1, return_indices=True)[1],
    "unpool": lambda photo: F.max_unpool2d(*F.max_pool2d(photo, 2, return_indices=True), 2),
    "average_1d": lambda cube: F.avg_pool1d(cube, 3, 2, 1),
    "average_2d": lambda photo, cube: (F.avg_pool2d(photo, 2), F.avg_pool2d(cube, (3, 2), 1)),
    "average_of_inside": lambda photo: F.avg_pool2d(photo, 3, 2, 1, count_include_pad=False),
    "average_ceil": lambda photo: (
        F.avg_pool2d(photo, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(photo, 4, 3, 1, ceil_mode=True, count_include_pad=False),
    ),
    "average_divisor": lambda photo: F.avg_pool2d(photo, 2, divisor_override=3),
    "average_3d": lambda volume: F.avg_pool3d(volume, (2, 3, 2), 1, (1, 0, 1), False, False),
    "power": lambda positive: F.lp_pool2d(positive[None], 2, 2),
}

ADAPTIVE_POOLS = {
    "global": lambda photo, cube: (F.adaptive_avg_pool2d(photo, 1), F.adaptive_avg_pool1d(cube, 1)),
    "average_even": lambda photo: F.adaptive_avg_pool2d(photo, (None, 4)),
    "average_uneven": lambda photo: F.adaptive_avg_pool2d(photo, (3, 11)),
    "average_1d": lambda x: F.adaptive_avg_pool1d(x, 3),
    "average_3d": lambda volume: F.adaptive_avg_pool3d(volume, (3, 2, 2)),
    "max_1d": lambda ties: F.adaptive_max_pool1d(ties, 3, return_indices=True),
    "max_2d": lambda photo: F.adaptive_max_pool2d(photo, (3, 5), return_indices=True),
    "max_3d": lambda volume: F.adaptive_max_pool3d(volume, (1, 2, 3)),
}


def _each_sample(volume, grid, mode, **aligned_by_padding):
    return tuple(
        F.grid_sample(volume, grid[:, :6].reshape(2, 1, 5, 1, 3), mode, padding, aligned)
        for padding, aligned in aligned_by_padding.items()
    )


def _fractional(pool, x, chance, window, size):
    """The draws are given, since autopar's are not PyTorch's."""
    planes = (1, *x.shape[: -len(size)])[-2:]
    draws = chance.detach().flatten()[: math.prod(planes) * len(size)].view(*planes, -1)
    return pool(x, window, size, return_indices=True, _random_samples=draws)


VOLUMES = {
    "grid_trilinear": lambda volume, y: _each_sample(
        volume, y, "bilinear", zeros=False, reflection=False
    ),
    "grid_nearest": lambda volume, y: _each_sample(
        volume, y, "nearest", zeros=True, reflection=True
    ),
    "grid_on_borders": lambda volume, kinks: _each_sample(volume, kinks, "bilinear", border=True),
    "grid_of_one_plane": lambda volume, y: _each_sample(
        volume[:, :, :1], y, "nearest", reflection=True
    ),
    "fractional_2d": lambda photo, chance: _fractional(
        F.fractional_max_pool2d, photo, chance, (2, 3), (3, 4)
    ),
    "fractional_unbatched": lambda ties, chance: _fractional(
        F.fractional_max_pool2d, ties[None], chance, 2, (1, 4)
    ),
    "fractional_3d": lambda photo, chance: _fractional(
        F.fractional_max_pool3d, photo[None], chance, (1, 2, 3), (3, 4, 4)
    ),
}


def _convolution_gradients(x, weight, transposed, output_padding):
    settings = [2, 3], [1, 0], [2, 1], transposed, output_padding, 2
    y = aten.convolution(x, weight, None, *settings)
    return aten.convolution_backward(y.sin(), x, weight, [y.shape[1]], *settings, [True] * 3)


def _average_gradient(x, *settings):
    return aten.avg_pool2d_backward(aten.avg_pool2d(x, *settings).sin(), x, *settings)


def _maximum_gradient(x, *settings):
    y, positions = aten.max_pool2d_with_indices(x, *settings)
    return aten.max_pool2d_with_indices_backward(y.sin(), x, *settings, positions)


BACKWARD = {
    "convolution": lambda photo, filters: _convolution_gradients(photo, filters, False, [0, 0]),
    "transposed": lambda image, filters: _convolution_gradients(image, filters[:4], True, [1, 2]),
    "input_alone": lambda cube, taps: torch.nn.grad.conv1d_input((3, 5, 16), taps, cube[:, :4], 2),
    "average": lambda photo: (
        _average_gradient(photo, [3, 2], [2], [1], True, False, None),
        _average_gradient(photo, [2], [], [0, 1], False, True, 3),
    ),
    "adaptive": lambda image, photo: aten._adaptive_avg_pool2d_backward(image, photo[:2].detach()),
    "maximum": lambda photo: _maximum_gradient(photo, [3], [2], [1], [1], False),
    "embedding": lambda x, rows: aten.embedding_dense_backward(x[:4], rows, 6, 4, False),
}


def _sampled(image, y, mode, padding, aligned):
    grid = y[:4, :6].reshape(2, 3, 2, 2)
    return F.grid_sample(image, grid, mode, padding, aligned)


RESAMPLING = {
    "nearest": lambda cube, volume: (F.interpolate(cube, 10), F.interpolate(volume, (3, 7, 2))),
    "nearest_exact": lambda image: F.interpolate(image, (5, 3), mode="nearest-exact"),
    "linear": lambda cube: F.interpolate(cube, 12, mode="linear"),
    "bilinear": lambda image: F.interpolate(image, scale_factor=1.7, mode="bilinear"),
    "bilinear_aligned": lambda image: F.interpolate(image, 4, mode="bilinear", align_corners=True),
    "bicubic": lambda image: F.interpolate(image, (4, 7), mode="bicubic"),
    "trilinear": lambda volume: F.interpolate(volume, (5, 3, 4), mode="trilinear"),
    "area": lambda photo: F.interpolate(photo, (3, 3), mode="area"),
    "antialiased": lambda photo: (
        F.interpolate(photo, (3, 5), mode="bilinear", antialias=True),
        F.interpolate(photo, scale_factor=0.6, mode="bicubic", antialias=True),
    ),
    "grid_bilinear": lambda image, y: _sampled(image, y, "bilinear", "zeros", False),
    "grid_nearest": lambda image, y: _sampled(image, y, "nearest", "border", True),
    "grid_reflected": lambda image, y: _sampled(image, y, "bilinear", "reflection", False),
    "affine_grid": lambda cube: F.affine_grid(cube[:, :2, :3], [3, 1, 4, 2], align_corners=False),
    "unfold": lambda photo: F.unfold(photo, (2, 3), dilation=(2, 1), padding=1, stride=2),
    "fold": lambda query: F.fold(query[:, :, 0], (3, 4), 2),
    "pad_2d": lambda image: tuple(F.pad(image, (2, 1, 0, 2), m) for m in ("reflect", "replicate")),
    "pad_3d": lambda volume: tuple(
        F.pad(volume, (1, 2, 2, 0, 1, 1), mode) for mode in ("reflect", "replicate")
    ),
    "as_strided": lambda x: (x.as_strided((3, 4), (2, 5), 3), x.T.as_strided((2, 2), (7, 1))),
    "as_strided_copy": lambda x: torch.as_strided_copy(x, (3, 4), (2, 5), 3),
    "as_strided_of_a_part": lambda x: torch.as_strided(x[1:], (3, 2), (1, 8)),
}
if hasattr(aten, "_upsample_lanczos2d_aa"):
    RESAMPLING["lanczos"] = lambda photo: F.interpolate(
        photo, (3, 9), mode="lanczos", antialias=True
    )
