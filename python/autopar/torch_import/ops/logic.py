"""Comparisons, logic, selection and conversion."""

import math
from typing import Any

import torch

from ..syntax import TensorType
from ..value import Operand, Value, binary, compare, filled, iota, select
from .registry import lowers


def _promoted(x: Value, y: Operand) -> tuple[Value, Operand]:
    def stand_in(operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return operand
        return torch.empty(operand.shape, dtype=operand.dtype, device="meta")

    dtype = torch.result_type(stand_in(x), stand_in(y))
    return x.to(dtype), y.to(dtype) if isinstance(y, Value) else y


def _register_comparison(predicate: str) -> None:
    @lowers(f"{predicate}.Tensor {predicate}.Scalar")
    def comparison(out: TensorType, x: Value, y: Operand) -> Value:
        return compare(predicate, *_promoted(x, y))


def _register_logic(name: str) -> None:
    overloads = (f"bitwise_{name}.{form}" for form in ("Tensor", "Scalar", "Scalar_Tensor"))

    @lowers(f"logical_{name} {' '.join(overloads)}")
    def logic(out: TensorType, x: Operand, y: Operand) -> Value:
        return binary(name, filled(x, *out), filled(y, *out))


for _predicate in ("eq", "ne", "lt", "le", "gt", "ge"):
    _register_comparison(_predicate)
for _name in ("and", "or", "xor"):
    _register_logic(_name)


@lowers("logical_not bitwise_not")
def logical_not(out: TensorType, x: Value) -> Value:
    return ~x.to(out.dtype)


@lowers("isnan")
def isnan(out: TensorType, x: Value) -> Value:
    return x.ne(x)


@lowers("isinf")
def isinf(out: TensorType, x: Value) -> Value:
    return abs(x).eq(math.inf) if x.dtype.is_floating_point else filled(False, *out)


@lowers("where.self")
def where(out: TensorType, condition: Value, x: Value, y: Value) -> Value:
    return select(condition.to(torch.bool), filled(x, *out), filled(y, *out))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(out: TensorType, x: Value, mask: Value, fill: Operand) -> Value:
    return select(mask, filled(fill, *out), x)


def _above_diagonal(x: Value) -> Value:
    return iota(x.shape, x.rank - 1) - iota(x.shape, x.rank - 2)


@lowers("tril")
def tril(out: TensorType, x: Value, diagonal: int) -> Value:
    return select(_above_diagonal(x) <= diagonal, x, 0)


@lowers("triu")
def triu(out: TensorType, x: Value, diagonal: int) -> Value:
    return select(_above_diagonal(x) >= diagonal, x, 0)


# Whether a gradient passes a detach is settled where its result is used.
@lowers("_to_copy clone alias detach prims::convert_element_type")
def convert(out: TensorType, x: Operand, *_: Any) -> Value:
    """Under vmap, a Python number that meets a scalar is converted like a tensor."""
    return x.to(out.dtype) if isinstance(x, Value) else filled(x, *out)


@lowers("copy fill.Tensor fill.Scalar")
def copy(out: TensorType, target: Value, source: Operand, *_: Any) -> Value:
    return filled(source, *out)
