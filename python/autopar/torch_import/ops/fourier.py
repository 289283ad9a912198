"""Discrete Fourier transforms, as matmuls with the DFT matrix: n * n operations, not n log n."""

import math
from collections.abc import Sequence

from ..primitives import narrow
from ..syntax import TensorType
from ..value import Value, binary, broadcast, iota, select, splat, unary
from .complex_numbers import Complex
from .matmuls import einsum
from .registry import COMPLEX_LOWERINGS, lowers

_LETTERS = "abcdefghijklmnopqrstuvwxy"


def _transformed(x: Complex, dim: int, period: int, count: int, sign: int, scaling: int) -> Complex:
    """Gives `count` outputs along `dim`. `scaling` is the power of sqrt(period) to divide by."""
    shape, dtype = (x.real.shape[dim], count), x.real.dtype
    turns = binary("rem", iota(shape, 0) * iota(shape, 1), period)
    angle = turns.to(dtype) * (sign * math.tau / period)
    cos, sin = (unary(name, angle) / period ** (scaling / 2) for name in ("cos", "sin"))
    labels = _LETTERS[: x.real.rank]
    equation = f"{labels},{labels[dim]}z->{labels.replace(labels[dim], 'z')}"

    def times(part: Value, matrix: Value) -> Value:
        return einsum(part.type, equation, [part, matrix])

    if x.imag.splat == 0:
        return Complex(times(x.real, cos), times(x.real, sin))
    return Complex(times(x.real, cos) - times(x.imag, sin), times(x.real, sin) + times(x.imag, cos))


@lowers("_fft_c2c", table=COMPLEX_LOWERINGS)
def fft(out: TensorType, x: Complex, dims: Sequence[int], scaling: int, forward: bool) -> Complex:
    for dim in reversed(dims):
        x = _transformed(x, dim, x.real.shape[dim], out.shape[dim], -1 if forward else 1, scaling)
    return x


@lowers("_fft_r2c", table=COMPLEX_LOWERINGS)
def fft_of_real(
    out: TensorType, x: Value, dims: Sequence[int], scaling: int, half: bool
) -> Complex:
    return fft(out, Complex(x, splat(0, x.shape, x.dtype)), dims, scaling, True)


@lowers("_fft_c2r", table=COMPLEX_LOWERINGS)
def inverse_to_real(
    out: TensorType, x: Complex, dims: Sequence[int], scaling: int, size: int
) -> Value:
    """The last of `dims` holds half of the spectrum. The other half is its conjugate."""
    *others, last = dims
    x, position = fft(out, x, others, scaling, False), iota([size // 2 + 1], 0)
    weight = select((position > 0) & (position * 2 < size), splat(2, (), out.dtype), 1)
    halves = [narrow(part, last, 0, size // 2 + 1) for part in x]
    x = Complex(*(half * broadcast(weight, half.shape, [last]) for half in halves))
    return _transformed(x, last, size, size, 1, scaling).real
