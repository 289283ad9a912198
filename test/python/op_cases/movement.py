import math

import torch
import torch.nn.functional as F

CREATION = {
    "zeros_and_ones": lambda x: (torch.zeros(2, 3), torch.ones_like(x), x.new_zeros(4) + x[0, 0]),
    "like": lambda i: (torch.zeros_like(i), i.new_ones(2), torch.ones(3), torch.empty(2).fill_(4)),
    "full": lambda x: (torch.full((3,), 7), torch.full_like(x, -math.inf), x.new_full((2,), 0.1)),
    "limits": lambda: (torch.full((2,), -(2**63)), torch.full((2,), 65504.0, dtype=torch.half)),
    "arange": lambda: (torch.arange(6), torch.arange(9, 2, -3), torch.arange(4, dtype=torch.int32)),
    "arange_float": lambda: (torch.arange(0.5, 2, 0.25), torch.arange(2.0, 9.0, 2.0)),
    "windows": lambda: (
        torch.hamming_window(20),
        torch.hamming_window(5, False, 0.6, 0.4, dtype=torch.float64),
        torch.blackman_window(6, periodic=False),
        torch.bartlett_window(4),
        torch.kaiser_window(9, True, 5),
    ),
    "frequencies": lambda: (torch.fft.fftfreq(6, 0.5), torch.fft.rfftfreq(7)),
    "linspace": lambda: torch.linspace(-1, 1, 9),
    "eye": lambda: (torch.eye(3), torch.eye(2, 5, dtype=torch.bool)),
    "one_hot": lambda picks: F.one_hot(picks, 6),
    "literal": lambda column: column * torch.tensor([1.5, -2.0, 1e-30, 4.0]),
    "literal_special": lambda: torch.tensor([math.inf, math.nan, 0.0]),
    "literal_long": lambda: torch.tensor([[n * n - 40 for n in range(20)]] * 2),
    "literal_booleans": lambda: torch.tensor([n % 3 == 0 for n in range(20)]),
}

VIEWS = {
    "view": lambda cube: cube.view(7, 15),
    "reshape_transposed": lambda cube: cube.transpose(0, -1).reshape(5, -1),
    "flatten": lambda image: (image.flatten(1), image.unflatten(1, (2, 2))),
    "squeeze": lambda column, row: (column.squeeze(), column.squeeze(0), row[None, :, None]),
    "permute": lambda image: (image.permute(2, 0, -1, 1), image.movedim(1, 3), image.mT),
    "t": lambda x, row: (x.t(), x.T, row.t()),
    "expand": lambda column, scalar: (column.expand(2, -1, 3), scalar.expand(4)),
    "slice": lambda x: (x[1:4], x[:, -3:], x[:, :100], x.narrow(1, 2, 2)),
    "slice_steps": lambda x: (x[::2], x[:, 1::2], x[:, 2::4], x[:, 1:6:3], x[3::9], x[:, ::5]),
    "select": lambda cube: (cube[1], cube[:, -1], cube[2, 4, 6]),
    "split": lambda x: (*x.split(3, dim=1), *x.split([1, 4])),
    "split_with_empty_part": lambda x: x.split([0, 5])[1],
    "chunk": lambda matrix: math.prod(matrix.chunk(2, dim=-1)),
    "unbind": lambda cube: cube.unbind(0),
    "diagonal": lambda cube, x: (cube.diagonal(1, 2, 1), x.diagonal(2), x.trace()),
    "unfold": lambda x: x.unfold(1, 3, 2),
    "copies": lambda cube: (
        cube.narrow_copy(-1, 2, 3),
        torch.permute_copy(cube, (2, 0, 1)),
        torch.view_copy(cube, (5, -1)),
        torch.select_copy(cube, 1, -2),
        torch.slice_copy(cube, 2, 1, None, 2),
        *torch.split_copy(cube, 2),
        *torch.unbind_copy(cube),
    ),
    "copied_pairs": lambda matrix: torch.view_as_real_copy(
        torch.view_as_complex_copy(matrix.detach().view(7, 2, 2))
    ),
    "pixel_shuffle": lambda image: F.pixel_shuffle(image, 2),
}

JOINS = {
    "cat": lambda x, column, y: torch.cat([x, column, y], dim=-1),
    "cat_equal": lambda x, y: torch.cat([x, y]),
    "cat_promotes": lambda x, i: torch.cat([x, i]),
    "cat_empty": lambda x: torch.cat([torch.tensor([]), x, x[:0]]),
    "stack": lambda x, y: (torch.stack([x, y, x], dim=1), torch.stack([x.sum(), y.sum()])),
    "pad": lambda x: F.pad(x, (1, 2, 0, 1)),
    "pad_value": lambda x, i: (F.pad(x, (0, 2), value=1.5), F.pad(i, (1, 0), value=-100)),
    "pad_negative": lambda x: F.pad(x, (-1, 2, 1, -2)),
    "pad_reflect": lambda cube: F.pad(cube, (2, 1), mode="reflect"),
    "pad_replicate": lambda cube: F.pad(cube, (1, 3), mode="replicate"),
    "pad_circular": lambda cube: F.pad(cube, (2, 1), mode="circular"),
    "flip": lambda cube: (cube.flip(0, -1), cube.flip(1)),
    "roll": lambda x: (x.roll(2, 1), x.roll((-1, 7), (0, 1)), x.roll(3)),
    "repeat": lambda x, row: (x.repeat(2, 1), row.repeat(2, 3), row.tile(2)),
    "repeat_interleave": lambda x: x.repeat_interleave(2, dim=1),
    "repeat_each": lambda x, rows: x[1:].repeat_interleave(rows, dim=0, output_size=10),
    "pad_empty": lambda x: F.pad(x[:, :0], (1, 2), value=4),
    "diff": lambda x: x.diff(dim=1),
    "diag_embed": lambda row: torch.diag(row),
}


def _assign(x, index, source):
    x = x.clone()
    x[index] = source
    return x


def _update_through_a_view(x, row):
    x = x * 2
    x.T[1:3].mul_(row[:5])
    x += 1
    return x


def _write_through_strides(x, row):
    x = x.clone()
    x.as_strided((2, 2), (1, 9), 3).copy_(row[:4].view(2, 2))
    return x


IN_PLACE = {
    "row": lambda x, row: _assign(x, 2, row),
    "last_column": lambda x, column: _assign(x, (..., -1), column[:, 0]),
    "block": lambda x, y: _assign(x, (slice(1, 3), slice(2, None)), y[:2, :5]),
    "steps": lambda x, y: _assign(x, (..., slice(1, None, 2)), y[:, :3]),
    "wide_steps": lambda x, row: _assign(x, slice(0, None, 4), row),
    "number": lambda x: _assign(x, slice(None, 2), 3.0),
    "nothing": lambda x: _assign(x, slice(2, 2), 3.0),
    "copy": lambda x, row: torch.empty_like(x).copy_(row),
    "zero": lambda x: x.clone().zero_() + x,
    "diagonal": lambda x, row: (x.clone().fill_diagonal_(2), x.diagonal_scatter(row[:4], -1)),
    # PyTorch's gradient for the target fails its own gradcheck.
    "strided": lambda x, row: x.detach().as_strided_scatter(row[:4].view(2, 2), (2, 2), (1, 9), 3),
    "strided_view": _write_through_strides,
    "out": lambda i, j: torch.atan2(i.double(), j, out=torch.empty(5, 7, dtype=torch.float64)),
    "resize": lambda i: (i + 1).resize_(4, 3),
    "view": _update_through_a_view,
}


def _counted_in_place(x):
    counts = torch.zeros(4, dtype=torch.long)
    before = counts + 1
    counts[1:].add_(2)
    return x * sum(counts.tolist()) + before.sum().item()


def _lower_triangle(x, row):
    x = x.clone()
    x[torch.ones(5, 7).tril(-2) > 0] = row[:6]
    return x


KNOWN = {
    "branch": lambda x: x * 2 if torch.arange(4).sum() > 5 else -x,
    "numbers": lambda x: x * float(torch.arange(4).max()) + int(torch.ones(3).sum()),
    "numpy": lambda x: x * torch.from_numpy(torch.arange(7).numpy() ** 2),
    "in_place": _counted_in_place,
    "sizes": lambda x: (x[: torch.arange(4).max()], x.expand(torch.arange(3).sum(), -1, -1)),
    "mask": lambda x: (x[:, torch.arange(7) % 3 == 0], x[torch.ones(5, 7).triu().bool()]),
    "masked_write": _lower_triangle,
    "nonzero": lambda x: x[(torch.arange(5) % 2).nonzero()[:, 0]],
    "unique": lambda x: x[(torch.arange(9) // 4).unique()],
}
