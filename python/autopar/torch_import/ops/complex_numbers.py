"""Complex tensors, as pairs of real ones. They may arise and end within a model.

These entries take the place of the others wherever an operand or the result is complex. They get
the type of the result's parts.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..syntax import TensorType
from ..value import Value, filled, splat, unary
from . import matmuls, movement
from .arithmetic import atan2
from .reductions import norm
from .registry import COMPLEX_LOWERINGS, LOWERINGS, Unsupported, full_name, lowers


class Complex(NamedTuple):
    real: Value
    imag: Value


_lowers = functools.partial(lowers, table=COMPLEX_LOWERINGS)


def _pair(x: Any, dtype: torch.dtype) -> Complex:
    if isinstance(x, Value):
        return Complex(x.to(dtype), splat(0, x.shape, dtype))
    return Complex(*(filled(part, getattr(part, "shape", ()), dtype) for part in (x.real, x.imag)))


def _filled(x: Complex, out: TensorType) -> Complex:
    return Complex(filled(x.real, *out), filled(x.imag, *out))


def _register_linear(overload: str) -> None:
    """The op treats the two parts of its first operand, or of each in that list, alike."""

    @_lowers(overload)
    def entry(out: TensorType, x: Any, *rest: Any) -> Complex:
        real = LOWERINGS[full_name(overload)].function
        if isinstance(x, list):
            pairs = [_pair(item, out.dtype) for item in x]
            return Complex(*(real(out, parts, *rest) for parts in zip(*pairs, strict=True)))
        return Complex(*(real(out, part, *rest) for part in _pair(x, out.dtype)))


_LINEAR = """
    view _unsafe_view unsqueeze squeeze.dim squeeze.dims expand permute transpose.int slice.Tensor
    select.int cat stack repeat roll flip index.Tensor index_select gather neg sum.dim_IntList mean
    mean.dim cumsum clone alias detach
"""
for _overload in _LINEAR.split():
    _register_linear(_overload)


def _register_write(overload: str) -> None:
    """The op writes its second operand into its first."""

    @_lowers(overload)
    def entry(out: TensorType, x: Any, source: Any, *rest: Any) -> Complex:
        real = LOWERINGS[full_name(overload)].function
        pairs = zip(_pair(x, out.dtype), _pair(source, out.dtype), strict=True)
        return Complex(*(real(out, *parts, *rest) for parts in pairs))


for _overload in ("copy", "fill.Tensor", "fill.Scalar", "slice_scatter", "select_scatter"):
    _register_write(_overload)


@_lowers("zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty")
def zeros(out: TensorType, *_: Any) -> Complex:
    return _filled(_pair(0, out.dtype), out)


@_lowers("constant_pad_nd")
def constant_pad(out: TensorType, x: Complex, widths: Sequence[int], fill: complex) -> Complex:
    pairs = zip(x, (fill.real, fill.imag), strict=True)
    return Complex(*(movement.constant_pad(out, part, widths, number) for part, number in pairs))


def _expanded(product: Callable[[Sequence[Value]], Value], factors: Sequence[Any]) -> Complex:
    """A product that is linear in each factor, as a sum over the choices of their parts."""
    choices = (enumerate(x) if isinstance(x, Complex) else [(0, x)] for x in factors)
    terms: tuple[list[Value], list[Value]] = [], []
    for choice in itertools.product(*choices):
        term, power = product([part for _, part in choice]), sum(power for power, _ in choice)
        terms[power % 2].append(term if power % 4 < 2 else -term)
    return Complex(*(functools.reduce(Value.__add__, part) for part in terms))


@_lowers("einsum", keeps_f32=True)
def einsum(out: TensorType, equation: str, operands: Sequence[Any], *_: Any) -> Complex:
    return _expanded(functools.partial(matmuls.einsum, out, equation), operands)


@_lowers("matmul mm bmm mv dot", keeps_f32=True)
def matmul(out: TensorType, x: Any, y: Any) -> Complex:
    return _expanded(lambda parts: matmuls.matmul(out, *parts), [x, y])


@_lowers("_to_copy")
def convert(out: TensorType, x: Any, dtype: torch.dtype | None, *_: Any) -> Complex:
    if dtype is not None and not dtype.is_complex:
        raise Unsupported("from complex to real: take .real")
    return _pair(x, out.dtype)


@_lowers("complex")
def from_parts(out: TensorType, real: Value, imag: Value) -> Complex:
    return _filled(Complex(real, imag), out)


@_lowers("polar")
def polar(out: TensorType, length: Value, angle: Value) -> Complex:
    return Complex(length * unary("cos", angle), length * unary("sin", angle))


@_lowers("view_as_complex")
def view_as_complex(out: TensorType, x: Value) -> Complex:
    return Complex(*(movement.select_one(out, x, -1, part) for part in (0, 1)))


@_lowers("view_as_real")
def view_as_real(out: TensorType, x: Complex) -> Value:
    return movement.stack(out, x, -1)


@_lowers("_conj _conj_physical conj_physical")
def conjugate(out: TensorType, x: Complex) -> Complex:
    return Complex(x.real, -x.imag)


@_lowers("abs")
def magnitude(out: TensorType, x: Complex) -> Value:
    return norm(out, view_as_real(out._replace(shape=(*out.shape, 2)), x), 2, -1)


@_lowers("angle")
def phase(out: TensorType, x: Complex) -> Value:
    return atan2(x.imag, x.real)


@_lowers("exp")
def exponential(out: TensorType, x: Complex) -> Any:
    return polar(out, unary("exp", x.real), x.imag)


@_lowers("mul.Tensor mul.Scalar")
def multiply(out: TensorType, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _pair(x, out.dtype), _pair(y, out.dtype)
    return Complex(a * c - b * d, a * d + b * c)


@_lowers("div.Tensor div.Scalar")
def divide(out: TensorType, x: Any, y: Any) -> Complex:
    c, d = _pair(y, out.dtype)
    return Complex(*(part / (c * c + d * d) for part in multiply(out, x, Complex(c, -d))))


@_lowers("add.Tensor add.Scalar")
def add(out: TensorType, x: Any, y: Any, alpha: Any) -> Complex:
    (a, b), (c, d) = (
        _pair(x, out.dtype),
        _pair(y, out.dtype) if alpha == 1 else multiply(out, y, alpha),
    )
    return Complex(a + c, b + d)


@_lowers("sub.Tensor sub.Scalar")
def subtract(out: TensorType, x: Any, y: Any, alpha: Any) -> Any:
    return add(out, x, y, -alpha)
