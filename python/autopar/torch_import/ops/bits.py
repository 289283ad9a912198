"""Shifts, as multiplications and divisions by powers of two."""

import torch

from ..value import Value, select, splat
from .registry import elementwise


def _two_to(count: Value) -> Value:
    """The count must be in [0, 64)."""
    if count.splat is not None:
        return splat(1 << (int(count.splat) & 63), count.shape, count.dtype)
    result = splat(1, (), count.dtype)
    for bit in (32, 16, 8, 4, 2, 1):
        result = result * result * select((count & bit).ne(0), splat(2, (), count.dtype), 1)
    return result


def _shifts_all_out(count: Value) -> Value:
    return (count < 0) | (count >= torch.iinfo(count.dtype).bits)


@elementwise(
    "__lshift__.Tensor __lshift__.Scalar "
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar",
    operands=2,
)
def shift_left(x: Value, count: Value) -> Value:
    return select(_shifts_all_out(count), 0, x * _two_to(count))


@elementwise(
    "__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor "
    "bitwise_right_shift.Tensor_Scalar",
    operands=2,
)
def shift_right(x: Value, count: Value) -> Value:
    """Rounds down, since the complement of a negative number is not negative."""
    x = x.to(torch.int64)
    quotient = select(x < 0, ~x, x) / _two_to(count.to(torch.int64))
    quotient = select(_shifts_all_out(count), 0, quotient)
    return select(x < 0, ~quotient, quotient)
