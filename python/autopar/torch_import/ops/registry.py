"""The table of entries, and the helpers that they share.

An entry takes the type of the op's first result and then every argument of the op's schema, in
order and with defaults filled in. It gives PyTorch's value, and PyTorch's gradient also at ties
and kinks. An op without an entry goes to PyTorch's decomposition.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..syntax import TensorType
from ..value import Value, compute_type, filled, splat

Function = TypeVar("Function", bound=Callable[..., Any])


class Unsupported(Exception):
    """The op has an entry, but not for these arguments. The message follows "is not supported"."""


class Lowering(NamedTuple):
    function: Callable[..., Any]
    takes_empty: bool
    # Whether `amp` leaves the entry's ops in f32, since each would add a rounding of its own.
    keeps_f32: bool


LOWERINGS: dict[str, Lowering] = {}
# For ops with a complex operand or result.
COMPLEX_LOWERINGS: dict[str, Lowering] = {}


def full_name(overload: str) -> str:
    namespace, _, name = overload.rpartition("::")
    return f"{namespace or 'aten'}.{name}{'' if '.' in name else '.default'}"


def lowers(
    overloads: str,
    *,
    takes_empty: bool = False,
    keeps_f32: bool = False,
    table: dict[str, Lowering] = LOWERINGS,
) -> Callable[[Function], Function]:
    """Registers an entry for overloads such as "add.Tensor neg prims::convert_element_type"."""

    def register(function: Function) -> Function:
        for overload in overloads.split():
            table[full_name(overload)] = Lowering(function, takes_empty, keeps_f32)
        return function

    return register


def elementwise(
    overloads: str, operands: int = 1, *, keeps_f32: bool = False
) -> Callable[[Function], Function]:
    """Registers a formula. Its first `operands` arguments come promoted to the result's compute
    type, as values even if they were numbers, and its result is rounded once, at the end."""

    def register(formula: Function) -> Function:
        @lowers(overloads, keeps_f32=keeps_f32)
        @functools.wraps(formula)
        def entry(out: TensorType, *arguments: Any) -> Value:
            promoted = [_promoted(argument, out) for argument in arguments[:operands]]
            return filled(formula(*promoted, *arguments[operands:]), out.shape, out.dtype)

        return formula

    return register


# Registers a function of one number that is approximated by a long formula.
special = functools.partial(elementwise, keeps_f32=True)


def _promoted(operand: Any, out: TensorType) -> Value | None:
    dtype = compute_type(out.dtype)
    if operand is None:
        return None
    if not isinstance(operand, Value):
        return splat(operand, (), dtype)
    # As in PyTorch, a scalar is not rounded to the result's type first.
    return operand.to(out.dtype).to(dtype) if operand.rank else operand.to(dtype)


def axis(dim: int, rank: int) -> int:
    """A dimension counted from the front. A scalar answers to 0 and -1."""
    return dim % max(rank, 1)


def axes(dims: Sequence[int] | int | None, rank: int) -> list[int]:
    """The dimensions of a reduction, ascending; naming none means all."""
    if isinstance(dims, int):
        dims = [dims]
    return sorted(dim % rank for dim in dims) if dims and rank else list(range(rank))


def each_of(values: Sequence[int], count: int) -> list[int]:
    """A setting for each of `count` dimensions, where one value stands for all."""
    return list(values) * (count if len(values) == 1 else 1)
