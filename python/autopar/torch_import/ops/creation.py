"""Constants, ranges and random numbers."""

import math
from typing import Any

import torch

from ..primitives import checked, positions_equal, required
from ..syntax import Number, TensorType
from ..value import Operand, Value, compute_type, constant, filled, iota, plain, unary
from .registry import Unsupported, lowers

_UNIFORM_BITS = 24


@lowers(
    "zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided "
    "empty_permuted _efficientzerotensor",
    takes_empty=True,
)
def zeros(out: TensorType, *_: Any) -> Value:
    return filled(0, *out)


@lowers("ones ones_like new_ones", takes_empty=True)
def ones(out: TensorType, *_: Any) -> Value:
    return filled(1, *out)


@lowers("full full_like")
def full(out: TensorType, like: Any, fill: Number, *_: Any) -> Value:
    return filled(fill, *out)


@lowers("scalar_tensor")
def scalar_tensor(out: TensorType, fill: Number, *_: Any) -> Value:
    return filled(fill, *out)


@lowers("arange.start_step")
def arange(out: TensorType, start: Number, end: Number, step: Number, *_: Any) -> Value:
    index = iota(out.shape, 0)
    if out.dtype.is_floating_point and (start % 1 or step % 1):
        index = index.to(torch.float64)
    return (index * step + start).to(out.dtype)


@lowers("arange")
def arange_from_zero(out: TensorType, *_: Any) -> Value:
    return iota(out.shape, 0).to(out.dtype)


@lowers("eye eye.m")
def eye(out: TensorType, *_: Any) -> Value:
    return iota(out.shape, 0).eq(iota(out.shape, 1)).to(out.dtype)


def _register_table(name: str) -> None:
    """The op has only numbers as arguments, so PyTorch computes it now."""
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    count = sum(not formal.kwarg_only for formal in op._schema.arguments)

    @lowers(name)
    def table(out: TensorType, *arguments: Any) -> Value:
        return constant(op(*arguments[:count], dtype=out.dtype, device=torch.device("cpu")))


_TABLES = """
    bartlett_window bartlett_window.periodic blackman_window blackman_window.periodic hamming_window
    hamming_window.periodic hamming_window.periodic_alpha hamming_window.periodic_alpha_beta
    kaiser_window kaiser_window.periodic kaiser_window.beta fft_fftfreq fft_rfftfreq
"""
for _name in _TABLES.split():
    _register_table(_name)


@lowers("one_hot")
def one_hot(out: TensorType, index: Value, classes: int) -> Value:
    return checked(positions_equal(index, out.shape, index.rank).to(out.dtype), index, classes)


def _uniform(out: TensorType) -> Value:
    return plain("uniform {id = %id}", [], TensorType(out.shape, torch.float32))


def fine_uniform(shape: tuple[int, ...]) -> Value:
    """Numbers in [0, 1) with 48 random bits, from two draws."""
    coarse, fine = (_uniform(TensorType(shape, torch.float32)).to(torch.float64) for _ in range(2))
    return coarse + fine * 2.0**-_UNIFORM_BITS


@lowers("rand rand_like")
def rand(out: TensorType, *_: Any) -> Value:
    drawn = _uniform(out)
    if out.dtype.itemsize < drawn.dtype.itemsize:
        # Rounding to nearest could give 1.
        steps = 2 / torch.finfo(out.dtype).eps
        drawn = unary("floor", drawn * steps) / steps
    return drawn.to(out.dtype)


@lowers("uniform")
def uniform(out: TensorType, like: Value, low: float, high: float, generator: Any) -> Value:
    refuse_generator(generator)
    return (_uniform(out).to(compute_type(out.dtype)) * (high - low) + low).to(out.dtype)


@lowers("randn randn_like")
def randn(out: TensorType, *_: Any) -> Value:
    """The Box-Muller transform."""
    radius = unary("sqrt", unary("log", 1 - _uniform(out)) * -2)
    return (radius * unary("cos", _uniform(out) * math.tau)).to(out.dtype)


@lowers("normal_functional")
def normal(out: TensorType, like: Value, mean: float, deviation: float, generator: Any) -> Value:
    refuse_generator(generator)
    return (randn(out._replace(dtype=compute_type(out.dtype))) * deviation + mean).to(out.dtype)


@lowers("exponential")
def exponential(out: TensorType, like: Value, rate: float, generator: Any) -> Value:
    refuse_generator(generator)
    # The middle of the draw's interval has a logarithm that is neither 0 nor infinite.
    drawn = _uniform(out).to(torch.float64) + 2.0 ** -(_UNIFORM_BITS + 1)
    return (unary("log", drawn) / -rate).to(out.dtype)


@lowers("bernoulli.p bernoulli.Tensor")
def bernoulli(out: TensorType, like: Value, chance: Operand, generator: Any) -> Value:
    refuse_generator(generator)
    drawn = (_uniform(out) < filled(chance, out.shape, torch.float32)).to(out.dtype)
    if not isinstance(chance, Value):
        return drawn
    return required(drawn, (chance >= 0) & (chance <= 1), "a probability is outside [0, 1]")


@lowers("bernoulli")
def bernoulli_of(out: TensorType, chance: Value, generator: Any) -> Value:
    return bernoulli(out, chance, chance, generator)


@lowers("randint.low")
def randint(out: TensorType, low: int, high: int, *_: Any) -> Value:
    if high - low > 1 << _UNIFORM_BITS:
        raise Unsupported(f"for more than 2^{_UNIFORM_BITS} values")
    # The values' chances differ by at most 2^-24 of themselves.
    drawn = fine_uniform(out.shape) * (high - low)
    return (drawn.to(torch.int64) + low).to(out.dtype)


@lowers("randint")
def randint_from_zero(out: TensorType, high: int, *_: Any) -> Value:
    return randint(out, 0, high)


def refuse_generator(generator: Any) -> None:
    if generator is not None:
        raise Unsupported("with a generator: the strategy's seed keys all random ops")
