"""What tracing records: a graph of ATen ops without writes, views or Python in between."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch

from .source import Location
from .syntax import TensorType

# What a value depends on, as bits. A value without any can be computed at import.
BATCH, STATE, CHANCE, GRADIENT = 1, 2, 4, 8
# A constant on the meta device.
UNLOADED = 16
# A parameter's gradient flows back through the value.
TRAINED = 32

T = TypeVar("T")
_clock = itertools.count()


def now() -> int:
    """Returns a time that is later than every call so far."""
    return next(_clock)


class Geometry(NamedTuple):
    """Which elements of its storage a tensor shows."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conjugate: bool = False
    is_negative: bool = False

    @staticmethod
    def of(x: torch.Tensor) -> Geometry | None:
        """Returns the tensor's geometry, or None if its shape depends on the data."""
        if x._has_symbolic_sizes_strides:
            return None
        offset = int(x.storage_offset())
        return Geometry(tuple(x.shape), x.stride(), offset, x.dtype, x.is_conj(), x.is_neg())

    @staticmethod
    def dense(shape: tuple[int, ...], dtype: torch.dtype) -> Geometry:
        strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
        return Geometry(shape, strides, 0, dtype)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def empty(self) -> torch.Tensor:
        """A tensor like this one, on a storage of its own."""
        if not self.offset:
            return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True) if n)
        storage = torch.empty(self.offset + reach + 1, dtype=self.dtype, device="cpu")
        return storage.as_strided(self.shape, self.strides, self.offset)


class Origin(NamedTuple):
    """Where the model made a call, and what it asked for there."""

    location: Location = Location()
    # The PyTorch function that the model called.
    function: Callable[..., Any] | None = None
    keeps_f32: bool = False
    # The checkpointed region around the call.
    region: int | None = None
    # For a call of a custom backward pass, the time at which that began.
    backward_since: int | None = None


class Marker(enum.Enum):
    """The calls that are no ATen ops, with their arguments."""

    INPUT = enum.auto()  # Its name, and the example.
    READ = enum.auto()  # The name of a tensor that the model holds, and the tensor.
    SAME = enum.auto()  # A value.
    STOP = enum.auto()  # A value, to which no gradient flows from here.
    THROUGH = enum.auto()  # A value, and the one to which its gradient flows.
    UPCAST = enum.auto()  # An f32 value that the model converts to f32.
    GRADIENT = enum.auto()  # The `Rule`, and the position among its results.
    CHECK = enum.auto()  # A condition, and the message if it fails.
    REFUSED = enum.auto()  # The reason, or None if one of the values that follow is to blame.


@dataclass(eq=False, repr=False)
class Ref:
    """One result of a call."""

    call: Call
    index: int
    geometry: Geometry | None
    depends: int
    stopped: Ref | None = None


class Call:
    def __init__(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        results: Iterable[Geometry | None],
        origin: Origin,
        depends: int = 0,
    ) -> None:
        """Each tensor among the arguments is a `Ref`."""
        self.op, self.args, self.kwargs, self.origin = op, args, kwargs, origin
        self.time = now()
        self.operands = leaves(Ref, args, kwargs)
        for operand in self.operands:
            depends |= operand.depends
        if op is Marker.STOP:
            depends &= ~TRAINED
        self.results = [
            Ref(self, index, result, depends if _has_gradient(result) else depends & ~TRAINED)
            for index, result in enumerate(results)
        ]


def _has_gradient(result: Geometry | None) -> bool:
    return result is None or result.dtype.is_floating_point or result.dtype.is_complex


def marked(marker: Marker, value: Ref, origin: Origin, depends: int = 0) -> Ref:
    return Call(marker, [value], {}, [value.geometry], origin, depends).results[0]


def stopped(value: Ref, origin: Origin) -> Ref:
    if value.depends & TRAINED and not value.stopped:
        value.stopped = marked(Marker.STOP, value, origin)
    return value.stopped or value


def zeros(like: Geometry, origin: Origin) -> Ref:
    return Call(torch.ops.aten.zeros.default, [list(like.shape)], {}, [like], origin).results[0]


def refusal(reason: str | None, like: Geometry | None, origin: Origin, *blamed: Ref) -> Ref:
    """Stands for what cannot be imported, which matters only if the outputs need it."""
    return Call(Marker.REFUSED, [reason, *blamed], {}, [like], origin, BATCH).results[0]


@dataclass(eq=False, repr=False)
class Rule:
    """A backward pass that is not the forward's derivative. It takes the gradients of `results`."""

    results: list[Ref]
    origin: Origin
    # Each input with its gradient. A result that is also an input is meant as before this rule.
    passed: list[tuple[Ref, Ref]] = field(default_factory=list)

    def gradient(self, position: int, like: Geometry | None) -> Ref:
        return Call(Marker.GRADIENT, [self, position], {}, [like], self.origin, GRADIENT).results[0]


@dataclass(eq=False, repr=False)
class Trace:
    """One run of the model."""

    outputs: dict[str, Ref]
    checks: list[Ref]
    # The rest matters to training only. Tensors are the model's own.
    writes: list[tuple[torch.Tensor, Ref]] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    backward_checks: list[Ref] = field(default_factory=list)
    # By id, the parameters to which PyTorch gives a gradient.
    trained: set[int] = field(default_factory=set)
    # Pairs of values that must be equal, with the refusal if they are computed differently.
    agreements: list[tuple[Ref, Ref, str]] = field(default_factory=list)

    def reached(self) -> set[int]:
        """By id, the parameters to which the recorded calls give a gradient."""
        passed: dict[Ref, list[Ref]] = {}
        for rule in self.rules:
            targets = [target for target, _ in rule.passed]
            if targets != rule.results:
                passed |= dict.fromkeys(rule.results, targets)
        pending = [self.outputs["loss"]] if "loss" in self.outputs else []
        seen: set[Ref] = set()
        while pending:
            if (value := pending.pop()) not in seen and value.depends & TRAINED:
                seen.add(value)
                is_through = value.call.op is Marker.THROUGH
                pending += passed.get(value, value.call.operands[is_through:])
        return {id(value.call.args[1]) for value in seen if value.call.op is Marker.READ}


def leaves(kind: type[T], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[T]:
    """The arguments of a kind. An op's arguments nest no deeper than a list."""
    found = []
    for argument in itertools.chain(args, kwargs.values()):
        if isinstance(argument, kind):
            found.append(argument)
        elif isinstance(argument, list | tuple):
            found += [item for item in argument if isinstance(item, kind)]
    return found


def mapped(
    kind: type[T], change: Callable[[T], Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments, with those of a kind changed."""

    def visit(argument: Any) -> Any:
        if isinstance(argument, kind):
            return change(argument)
        if isinstance(argument, list | tuple) and any(isinstance(x, kind) for x in argument):
            items = [change(item) if isinstance(item, kind) else item for item in argument]
            return items if isinstance(argument, list) else tuple(items)
        return argument

    return list(map(visit, args)), {name: visit(value) for name, value in kwargs.items()}


def ancestry(values: Iterable[Ref], is_done: Callable[[Call], bool]) -> Iterator[Call]:
    """The calls that the values need, up to those that are done, earliest first."""
    found: set[Call] = set()
    pending = [value.call for value in values]
    while pending:
        if (call := pending.pop()) not in found and not is_done(call):
            found.add(call)
            pending += [operand.call for operand in call.operands]
    return iter(sorted(found, key=lambda call: call.time))
