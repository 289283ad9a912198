"""The Python numbers of an optimizer's step: its settings, and what it reads from tensors."""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from ..failures import Refusal
from ..numbers import Item, Number
from ..patching import patched
from ..source import Location
from .tree import Path, Tree

_SAME_NAMES = "sqrt exp expm1 log1p log2 log10 sin cos tan tanh erf isnan isinf isfinite"
_MATHS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAMES.split()},
    "log": lambda x, *base: x.log() / base[0].log() if base else x.log(),
    "pow": torch.pow,
    "fabs": torch.abs,
    "floor": lambda x: x.floor().long(),
    "ceil": lambda x: x.ceil().long(),
}
_NUMPY_NAMES = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "power": "pow",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "absolute": "abs",
    "minimum": "min",
    "maximum": "max",
}


@dataclass(frozen=True)
class Read:
    """The number at a place in the optimizer, such as a group's `lr`."""

    path: Path


@dataclass(frozen=True)
class Apply:
    function: Callable[..., Any]
    operands: tuple[Any, ...]


Formula = Read | Apply


def evaluate(formula: Any, tree: Tree) -> Any:
    if isinstance(formula, Apply):
        return formula.function(*(evaluate(operand, tree) for operand in formula.operands))
    if not isinstance(formula, Read):
        return formula
    value = tree.get(formula.path)
    return value.item() if hasattr(value, "item") else value


class Guard(NamedTuple):
    """The traced step is right only while the formula has this value."""

    formula: Formula
    value: Any
    location: Location

    def holds(self, tree: Tree) -> bool:
        try:
            return bool(evaluate(self.formula, tree) == self.value)
        except (ArithmeticError, TypeError, ValueError):
            return False


class Listener(Protocol):
    def argument(self, formula: Formula) -> torch.Tensor: ...
    def guard(self, formula: Formula, value: Any) -> None: ...


def _ufunc(_: Number, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
    """NumPy's functions of numbers mean what Python's do."""
    name = _NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__)
    if method != "__call__" or options or any(getattr(x, "shape", ()) for x in operands):
        return NotImplemented
    homes = [operator, builtins] if ufunc.__name__ in _NUMPY_NAMES else [math]
    function = next((getattr(home, name) for home in homes if hasattr(home, name)), None)
    plain = (x if isinstance(x, Number) or not hasattr(x, "item") else x.item() for x in operands)
    return function(*plain) if function else NotImplemented


class Scalar(Item):
    """A number that only the running program knows."""

    __array_ufunc__ = _ufunc

    def refusal(self) -> Refusal:
        return Refusal(
            "the optimizer needs, as a Python value, a number that only the running step knows: "
            "arithmetic, comparisons, min, max and the functions `math.name` can take it, but not "
            "float(), int() or an index"
        )


class Setting(Number):
    """A number of the optimizer, or Python's arithmetic on such. It is computed before each step,
    and passed to the program. Where Python needs its value, a guard says so."""

    __array_ufunc__ = _ufunc

    def __init__(self, listener: Listener, formula: Formula, value: Any) -> None:
        self._listener, self.formula, self.value = listener, formula, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        if item := next(([x] for x in operands if type(x) is Scalar), None):
            return item[0].compute(function, *operands)
        formula = Apply(function, tuple(x.formula if type(x) is Setting else x for x in operands))
        value = function(*(x.value if type(x) is Setting else x for x in operands))
        return Setting(self._listener, formula, value)

    def decide(self) -> bool:
        self._listener.guard(Apply(bool, (self.formula,)), bool(self.value))
        return bool(self.value)

    def fixed(self) -> Any:
        self._listener.guard(self.formula, self.value)
        return self.value

    def as_argument(self) -> torch.Tensor:
        argument = self._listener.argument(self.formula)
        return argument.bool() if isinstance(self.value, bool) else argument

    def __index__(self) -> int:
        return int(self.fixed().__index__())

    def __int__(self) -> int:
        return int(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())


def as_tensor(number: Any) -> torch.Tensor:
    """A scalar tensor as wide as Python's number."""
    if type(number) is Setting:
        return number.as_argument()
    if isinstance(number, Item | torch.Tensor):
        tensor = (number.tensor if isinstance(number, Item) else number).reshape(())
    else:
        tensor = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None)
    if tensor.dtype == torch.bool:
        return tensor
    return tensor.double() if tensor.is_floating_point() else tensor.long()


def _is_unknown(x: Any) -> bool:
    return type(x) is Scalar or isinstance(x, torch.Tensor)


def _on_host(original: Callable[..., Any], operands: Any) -> Any:
    setting = next(([x] for x in operands if type(x) is Setting), None)
    return setting[0].compute(original, *operands) if setting else original(*operands)


def _maths(name: str, original: Callable[..., Any], *operands: Any) -> Any:
    if not any(map(_is_unknown, operands)):
        return _on_host(original, operands)
    return Scalar(_MATHS[name](*(as_tensor(x).double() for x in operands)))


def _extreme(original: Callable[..., Any], *given: Any, **options: Any) -> Any:
    """Like Python's, it keeps the first of two that do not compare, as beside a NaN."""
    operands = list(given[0]) if len(given) == 1 and not options else given
    if options or len(operands) < 2:
        return original(*given, **options) if options else original(operands)
    if not any(map(_is_unknown, operands)):
        return _on_host(original, operands)
    best, *others = map(as_tensor, operands)
    for other in others:
        best = torch.where(
            other < best if original.__name__ == "min" else other > best, other, best
        )
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    if not tensors:
        return Scalar(best)
    return best.to(tensors[0].dtype) if tensors[0].is_floating_point() else best


@contextlib.contextmanager
def with_scalar_functions() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _MATHS:
            stack.enter_context(patched(math, name, functools.partial(_maths, name)))
        for name in ("min", "max"):
            stack.enter_context(patched(builtins, name, _extreme))
        yield
