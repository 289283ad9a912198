"""Stand-ins for Python numbers that the program must not depend on. They detect their uses."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from .failures import CONTROL_FLOW, Refusal

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor"
_COMPARISONS = "lt le gt ge eq ne"


class Number:
    """A stand-in that allows arithmetic and printing. Any other use would need its value."""

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        raise NotImplementedError

    def decide(self) -> bool:
        raise self.refusal()

    def refusal(self) -> Refusal:
        raise NotImplementedError

    def as_argument(self) -> Any:
        """What a PyTorch function gets in its place."""
        raise self.refusal()

    def __bool__(self) -> bool:
        return self.decide()

    def __index__(self) -> int:
        raise self.refusal()

    __int__ = __hash__ = __index__

    def __float__(self) -> float:
        raise self.refusal()

    def __round__(self, digits: int | None = None) -> Any:
        return self.compute(_round, self, digits)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "..."

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """With this, PyTorch's functions take the object, and hand it to the tracer."""
        return NotImplemented


def _round(x: Any, digits: int | None) -> Any:
    return x.round(decimals=digits or 0) if isinstance(x, torch.Tensor) else round(x, digits)


def _add_operator(name: str, *, is_reflected: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def method(self: Number, *others: Any) -> Any:
        if not all(isinstance(other, Number | int | float) for other in others):
            return NotImplemented
        return self.compute(function, *((*others, self) if is_reflected else (self, *others)))

    setattr(Number, f"__{'r' * is_reflected}{name}__", method)


for _name in f"{_ARITHMETIC} {_COMPARISONS} neg pos abs".split():
    _add_operator(_name)
for _name in _ARITHMETIC.split():
    _add_operator(_name, is_reflected=True)


class Item(Number):
    """What `item()` gives for a tensor that depends on the data. It may decide a check."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def compute(self, function: Callable[..., Any], *operands: Any) -> "Item":
        def widened(x: Any) -> Any:
            if not isinstance(x, Item):
                return x.as_argument() if isinstance(x, Number) else x
            is_real = x.tensor.is_floating_point() or function in (operator.truediv, operator.pow)
            if is_real or any(isinstance(other, float) for other in operands):
                return x.tensor.double()
            is_logic = function in (operator.and_, operator.or_, operator.xor)
            return x.tensor if is_logic else x.tensor.long()

        return type(self)(function(*map(widened, operands)))

    def decide(self) -> bool:
        return bool(self.tensor)

    def refusal(self) -> Refusal:
        return Refusal(CONTROL_FLOW)

    def as_argument(self) -> Any:
        return torch.ops.aten._local_scalar_dense(self.tensor)
