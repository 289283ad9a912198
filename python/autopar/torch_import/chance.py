"""Random numbers that a model draws for its Python code, which runs only at import."""

import contextlib
import functools
import operator
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

from .failures import Refusal
from .numbers import Number
from .patching import patched
from .tape import Marker, Ref

RANDOM_BRANCH = (
    "the model's control flow depends on a random number, as under layer drop, but a compiled "
    "program is the same in every step: set the rate to 0 (`layerdrop` in a transformers config), "
    "or choose with torch.where"
)
_COMPARISONS = {
    getattr(torch.ops.aten, name).Scalar: getattr(operator, name)
    for name in ("lt", "le", "gt", "ge")
}
# The least and the greatest number of a uniform draw.
_EXTREMES = (0.0, 1 - 2.0**-53)
_UNIFORM = {"random": "random uniform", "numpy.random": "random rand random_sample uniform"}


def _common_outcome(function: Callable[..., Any], *operands: Any) -> bool | None:
    """The result if it is the same at both extremes. An operand is a number or its extremes."""
    outcomes = {
        function(*(x[end] if isinstance(x, tuple) else x for x in operands)) for end in (0, 1)
    }
    return bool(outcomes.pop()) if len(outcomes) == 1 else None


def certain_truth(condition: Ref) -> bool | None:
    """Decides `if torch.rand([]) < rate` where every draw gives one answer, as at the rate 0."""
    call = condition.call
    if call.op not in _COMPARISONS:
        return None
    drawn = call.args[0].call
    while drawn.op is Marker.SAME or getattr(drawn.op, "is_view", False):
        drawn = drawn.args[0].call
    if drawn.op is not torch.ops.aten.rand.default:
        return None
    return _common_outcome(_COMPARISONS[call.op], _EXTREMES, call.args[1])


def drawn_once(generator: str) -> str:
    return (
        f"the model draws from the random generator {generator}, which a compiled program cannot "
        "do in each step: draw with torch.rand or its likes, or pass the number in the batch"
    )


class _Draw(Number):
    """A uniform number, which may be compared with a rate that decides the outcome."""

    def __init__(self, generator: str, low: float = 0, high: float = 1) -> None:
        self._generator = generator
        self._extremes = tuple(low + (high - low) * end for end in _EXTREMES)

    def compute(self, function: Callable[..., Any], *operands: Any) -> bool:
        if function in _COMPARISONS.values() and sum(isinstance(x, Number) for x in operands) == 1:
            pairs = (self._extremes if x is self else x for x in operands)
            if (outcome := _common_outcome(function, *pairs)) is not None:
                return outcome
        raise self.refusal()

    def refusal(self) -> Refusal:
        return Refusal(drawn_once(self._generator))


def _draw(generator: str, name: str, original: Callable[..., Any], *args: Any, **kw: Any) -> Any:
    are_bounds = name == "uniform" and len(args) == 2 and all(type(x) in (int, float) for x in args)
    if kw or (args and not are_bounds):
        return original(*args, **kw)
    return _Draw(f"'{generator}'", *args)


@contextlib.contextmanager
def uniform_draws_as_intervals() -> Iterator[None]:
    """Lets a model ask `if random.random() < rate` at a rate of 0 or 1."""
    with contextlib.ExitStack() as undo:
        for generator, names in _UNIFORM.items():
            for name in names.split():
                draw = functools.partial(_draw, generator, name)
                undo.enter_context(patched(global_generators()[generator], name, draw))
        yield


def global_generators() -> dict[str, Any]:
    return {"random": random, "numpy.random": numpy.random}


def state_getter(x: Any) -> Callable[[], Any] | None:
    """Returns a function that reads the state of `x`, if that is a Python or NumPy generator."""
    if x is random or (isinstance(x, random.Random) and not isinstance(x, random.SystemRandom)):
        return x.getstate
    if x is numpy.random or isinstance(x, numpy.random.RandomState):
        return functools.partial(x.get_state, legacy=False)
    if isinstance(x, numpy.random.Generator):
        return lambda: x.bit_generator.state
    return None
