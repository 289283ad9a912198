"""The graph of `ap` ops that the importer builds, and its elementwise arithmetic.

Building a value has no side effect: only what an entry's outputs reach is ever printed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from . import syntax
from .source import Location
from .syntax import Number, TensorType

# In an op's text, these stand for its operands and for its identity as a random op.
OPERAND = "%_"
RANDOM_ID = "%id"
_MOST_INLINE_ELEMENTS = 16


def _operator(name: str) -> Callable[[Value, Operand], Value]:
    return lambda x, y: binary(name, x, y)


def _reflected(name: str) -> Callable[[Value, Number], Value]:
    return lambda x, y: binary(name, y, x)


def _comparison(predicate: str) -> Callable[[Value, Operand], Value]:
    return lambda x, y: compare(predicate, x, y)


@dataclass(eq=False, repr=False)
class Value:
    """The result of one op. Operators broadcast as NumPy's do, and never change the dtype."""

    type: TensorType
    # The op as it is printed, without its result's name and its location.
    text: str
    operands: Sequence[Value] = ()
    # Ops without a result that must run if this one does.
    checks: Sequence[Value] = ()
    has_result: bool = True
    # The one value of a constant whose elements are all equal.
    splat: Number | None = None
    # Whether a splat makes the ops that use it f32 under `amp`. A Python number does not.
    promotes: bool = False
    # The elements of a large constant. Its `text` has their hash, so that ops compare by text.
    data: torch.Tensor | None = None
    never_negative: bool = False
    # Why this op cannot be imported. It matters only if the result is needed.
    refusal: str | None = None
    location: Location | None = None
    # What the model asks for at that place, such as `ap.keep_f32`.
    attributes: Sequence[str] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        return derived("convert %_", self, self.shape, dtype)

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("div")
    __and__ = _operator("and")
    __or__ = _operator("or")

    __radd__ = _reflected("add")
    __rsub__ = _reflected("sub")
    __rmul__ = _reflected("mul")
    __rtruediv__ = _reflected("div")

    __lt__ = _comparison("lt")
    __le__ = _comparison("le")
    __gt__ = _comparison("gt")
    __ge__ = _comparison("ge")
    eq = _comparison("eq")
    ne = _comparison("ne")

    def __neg__(self) -> Value:
        return unary("neg", self)

    def __invert__(self) -> Value:
        return unary("not", self)

    def __abs__(self) -> Value:
        return unary("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the program runs")


Operand = Value | Number


def plain(text: str, operands: Sequence[Value], result: TensorType) -> Value:
    """An op whose text ends in its result's type."""
    return Value(result, f"ap.{text} : {result}", operands)


def derived(text: str, x: Value, shape: Sequence[int], dtype: torch.dtype | None = None) -> Value:
    """An op whose text ends in `operand type -> result type`."""
    result = TensorType(tuple(shape), dtype or x.dtype)
    return Value(result, f"ap.{text} : {x.type} -> {result}", [x])


def functional(text: str, operands: Sequence[Value], shape: Sequence[int]) -> Value:
    """An op whose text ends in a function type, and whose dtype is its first operand's."""
    result = TensorType(tuple(shape), operands[0].dtype)
    inputs = ", ".join(str(operand.type) for operand in operands)
    return Value(result, f"ap.{text} : ({inputs}) -> {result}", operands)


def refused(result: TensorType, reason: str | None, operands: Sequence[Value] = ()) -> Value:
    """Stands for what cannot be imported. Without a reason, an operand is to blame."""
    return Value(result, "", operands, refusal=reason)


def splat(number: Number, shape: Sequence[int], dtype: torch.dtype) -> Value:
    result = TensorType(tuple(shape), dtype)
    value = plain(f"constant dense<{syntax.scalar(number, dtype)}>", [], result)
    value.splat, value.never_negative = number, number >= 0
    return value


def constant(tensor: torch.Tensor) -> Value:
    tensor, result = tensor.detach(), TensorType.of(tensor)
    least, greatest = tensor.aminmax()
    if least == greatest:
        return splat(tensor[(0,) * tensor.dim()].item(), *result)
    if tensor.dtype == torch.bool:
        # MLIR's hex form of booleans differs between its versions.
        return constant(tensor.view(torch.int8)).to(torch.bool)
    if tensor.numel() <= _MOST_INLINE_ELEMENTS:
        value = plain(f"constant dense<{syntax.elements(tensor)}>", [], result)
    else:
        digest = hashlib.sha256(syntax.raw_bytes(tensor)).hexdigest()
        value = plain(f"constant {digest}", [], result)
        value.data = tensor
    value.never_negative = bool(least >= 0)
    return value


def iota(shape: Sequence[int], dim: int) -> Value:
    value = plain(f"iota dim {dim}", [], TensorType(tuple(shape), torch.int64))
    value.never_negative = True
    return value


def broadcast(x: Value, shape: Sequence[int], dims: Sequence[int] | None = None) -> Value:
    """Dimension i of `x` becomes `dims[i]`; by default the last dimensions line up."""
    if dims is None:
        dims = range(len(shape) - x.rank, len(shape))
    if x.shape == tuple(shape) and list(dims) == list(range(x.rank)):
        return x
    if x.splat is not None:
        return splat(x.splat, shape, x.dtype)
    value = derived(f"broadcast %_ dims {syntax.integers(dims)}", x, shape)
    value.never_negative = x.never_negative
    return value


def common_shape(*operands: Operand) -> tuple[int, ...]:
    shapes = [operand.shape for operand in operands if isinstance(operand, Value)]
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)))


def filled(x: Operand, shape: Sequence[int], dtype: torch.dtype) -> Value:
    """`x`, converted and broadcast."""
    return broadcast(x.to(dtype), shape) if isinstance(x, Value) else splat(x, shape, dtype)


def _aligned(shape: Sequence[int], *operands: Operand) -> list[Value]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Value)}
    values = [filled(operand, shape, dtype) for operand in operands]
    if any(isinstance(operand, Value) and operand.promotes for operand in operands):
        return [derived("convert %_", x, shape) if x.splat is None else x for x in values]
    return values


def unary(name: str, x: Value, **attributes: float) -> Value:
    return plain(f"{name} %_{syntax.floats(attributes)}", [x], x.type)


def binary(name: str, lhs: Operand, rhs: Operand) -> Value:
    x, y = _aligned(common_shape(lhs, rhs), lhs, rhs)
    if (name, y.splat) in (("add", 0), ("sub", 0), ("mul", 1), ("div", 1)):
        return x
    value = plain(f"{name} %_, %_", [x, y], x.type)
    value.never_negative = name in ("add", "mul") and x.never_negative and y.never_negative
    return value


def compare(predicate: str, lhs: Operand, rhs: Operand) -> Value:
    x, y = _aligned(common_shape(lhs, rhs), lhs, rhs)
    result = TensorType(x.shape, torch.bool)
    return Value(result, f"ap.compare {predicate} %_, %_ : {x.type}", [x, y])


def select(condition: Value, on_true: Operand, on_false: Operand) -> Value:
    shape = common_shape(condition, on_true, on_false)
    x, y = _aligned(shape, on_true, on_false)
    return plain("select %_, %_, %_", [broadcast(condition, shape), x, y], x.type)


def compute_type(dtype: torch.dtype) -> torch.dtype:
    """The type that arithmetic on `dtype` is done in: f32 for 16-bit floats, as in PyTorch."""
    wider = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}
    return wider.get(dtype, dtype)


def widened(x: Value) -> Value:
    return x.to(compute_type(x.dtype))
