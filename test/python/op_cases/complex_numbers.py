import torch
from torch import fft
from torch import view_as_real as parts


def _rotated(query, square):
    """A rotary position embedding."""
    angles = square[:, :3]
    pairs = torch.view_as_complex(query.reshape(3, 4, 5, 3, 2))
    return parts(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(3)


def _written(x, y):
    result = torch.zeros(5, 9, dtype=torch.cdouble)
    result[:, 1:8], result[2] = torch.complex(x, y), x[0, 0] + 1j
    return parts(torch.nn.functional.pad(result, (1, -2), value=3))


def _filtered(x, square):
    window = torch.hamming_window(8, dtype=x.dtype)
    spectrum = torch.stft(x, 8, 2, window=window, return_complex=True)
    return torch.istft(spectrum * square[:, :4], 8, 2, window=window)


COMPLEX = {
    "rotation": _rotated,
    "arithmetic": lambda x, y, row: parts((torch.complex(x, y) - row) / (2j + y) + 1j * x * 0.5),
    "parts": lambda x, row: (torch.complex(x, row).conj().imag, (-x.cdouble()).real),
    "length_and_angle": lambda x, y: (torch.complex(x, y).abs(), torch.complex(x, y).angle()),
    "constant": lambda column: parts(column * torch.tensor([1 + 2j, -0.5j])),
    "exp": lambda x, y: parts(torch.complex(x, y).exp()),
    "movement": lambda x, y, rows: parts(torch.cat([(x + 1j * y).T[rows], y.T[1:]]).sum(0)[None]),
    "writes": _written,
    "matmul": lambda x, y, matrix: parts(torch.complex(x, y) @ (matrix + 2j)),
    "einsum": lambda x, y, row: parts(torch.einsum("ij,kj,j->ik", x + 1j, y * 1j, row - 2j)),
    "stft": _filtered,
    "fft": lambda cube: (parts(fft.fft(cube, dim=1)), fft.fftn(cube, dim=(1, 2)).real),
    "ifft": lambda x, y: parts(fft.ifft2(torch.complex(x, y), norm="ortho")),
    "rfft": lambda photo, x: (parts(fft.rfft2(photo)), fft.rfft(x, n=10).abs()),
    "irfft": lambda x, y: (fft.irfft(torch.complex(x, y)), fft.irfft2(torch.complex(x, y), (5, 9))),
}
