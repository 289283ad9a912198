"""Lowers a trace to the ops of one entry."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from . import syntax
from .calls import UNKNOWN, keeps_f32, lower_call, values_in
from .globals import Globals
from .ops.complex_numbers import Complex
from .ops.gradients import fixed, straight_through
from .primitives import assertion
from .printer import Entry
from .recorder import decompose
from .syntax import TensorType
from .tape import BATCH, Call, Marker, Origin, Ref, Rule, Trace, ancestry, mapped
from .value import Value, derived, plain, refused, unary


def lower(name: str, traced: Trace, names: Globals, fake_mode: FakeTensorMode) -> Entry:
    """Never fails: what cannot be imported becomes a value that carries its refusal."""
    trains = name == "train"
    lowering = Lowering(Entry(name), names, fake_mode, traced if trains else None)
    checks = traced.checks + traced.backward_checks * trains
    # Evaluation leaves the state alone.
    writes = traced.writes * trains
    lowering.run([*traced.outputs.values(), *checks, *(value for _, value in writes)])
    for own, written in writes:
        lowering.add(value := lowering.value(written), written.call.origin)
        lowering.entry.add_effect(f"write {names.symbol(id(own))}", value)
    for label, output in traced.outputs.items():
        value = lowering.value(output)
        if isinstance(value, Complex):
            reason = f"the output '{label}' is complex: return torch.view_as_real of it"
            value = refused(UNKNOWN, reason, value)
        lowering.add(value, output.call.origin)
        lowering.entry.add_effect(f"output {syntax.string(label)}", value)
    _check_agreements(lowering.entry, traced, names, fake_mode)
    return lowering.entry


def _check_agreements(entry: Entry, traced: Trace, names: Globals, mode: FakeTensorMode) -> None:
    if entry.name != "train" or not traced.agreements:
        return
    lowering = Lowering(Entry(""), names, mode, None)
    lowering.run(value for *pair, _ in traced.agreements for value in pair)
    for first, second, reason in traced.agreements:
        pair = [values_in(lowering.value(x)) for x in (first, second)]
        if not lowering.entry.are_alike(*pair):
            refusal = refused(UNKNOWN, reason)
            entry.add([refusal], first.call.origin.location)
            entry.keep(refusal)
            return


class Leaves(Protocol):
    """Gives the values that a trace starts from."""

    def read_input(self, name: Any, result: TensorType, /) -> Value: ...
    def read(self, name: str, tensor: torch.Tensor) -> Value | Complex: ...


class Lowering:
    def __init__(
        self, entry: Entry, names: Leaves, fake_mode: FakeTensorMode, training: Trace | None
    ) -> None:
        """Without `training`, gradients do not matter."""
        self.entry = entry
        self._names, self._fake_mode, self._training = names, fake_mode, training
        self._results: dict[Call, list[Any]] = {}
        self._rules: dict[Ref, list[Rule]] = {}
        for rule in training.rules if training else ():
            for result in rule.results:
                self._rules.setdefault(result, []).append(rule)
        # For each rule that is needed: its number, and its results before and after it.
        self._numbers: dict[Rule, int] = {}
        self._marked: dict[tuple[Rule, Ref], tuple[Value, Value]] = {}
        self._saved: dict[tuple[int, Ref], Any] = {}

    def value(self, result: Ref) -> Any:
        return self._results[result.call][result.index]

    def add(self, values: Any, origin: Origin) -> None:
        attributes = ["ap.keep_f32"] * origin.keeps_f32
        if self._training and origin.region is not None:
            attributes.append(f"ap.recompute = {origin.region}")
        self.entry.add(values_in(values), origin.location, attributes)

    def run(self, wanted: Iterable[Ref]) -> None:
        needed: set[Call] = set()
        while found := list(ancestry(wanted, needed.__contains__)):
            needed.update(found)
            rules = (
                rule for call in found for x in call.results for rule in self._rules.get(x, ())
            )
            new = [rule for rule in dict.fromkeys(rules) if rule not in self._numbers]
            self._numbers |= {rule: len(self._numbers) + n for n, rule in enumerate(new)}
            wanted = [x for rule in new for pair in rule.passed for x in (*pair, *rule.results)]
        for call in sorted(needed, key=lambda call: call.time):
            self._lower(call)
        for rule, number in self._numbers.items():
            self._pass_gradients(rule, number)

    def _lower(self, call: Call) -> None:
        args, kwargs = mapped(Ref, lambda x: self._operand(x, call.origin), call.args, call.kwargs)
        if isinstance(call.op, Marker):
            results = [self._lower_marker(call, result, *args) for result in call.results]
        else:
            results = lower_call(call, args, kwargs, lambda: self._decompose(call))
        # A value without a location, such as a weight, is printed where it is first used.
        if call.op not in (Marker.READ, Marker.INPUT) and call.origin != Origin():
            self.add(results, call.origin._replace(keeps_f32=keeps_f32(call)))
        self._results[call] = results
        for result in call.results:
            for rule in self._rules.get(result, ()):
                results[result.index] = self._mark(rule, result)

    def _operand(self, operand: Ref, user: Origin) -> Any:
        """A backward pass reads what was saved through a barrier, and so recomputes the rest."""
        since, value = user.backward_since, self.value(operand)
        if since is None or operand.call.time > since or not operand.depends & BATCH:
            return value
        if (since, operand) not in self._saved:
            self._saved[since, operand] = _each_part(lambda x: unary("after", x), value)
        return self._saved[since, operand]

    def _lower_marker(self, call: Call, result: Ref, first: Any, *rest: Any) -> Any:
        out = result.geometry.type if result.geometry else UNKNOWN
        match call.op:
            case Marker.INPUT:
                return self._names.read_input(first, out)
            case Marker.READ:
                return self._names.read(first, *rest)
            case Marker.STOP if self._training:
                return _each_part(fixed, first)
            case Marker.THROUGH if self._training:
                return _each_part(straight_through, first, *rest)
            case Marker.UPCAST if first.splat is None:
                return derived("convert %_", first, first.shape)
            case Marker.UPCAST if first.rank:
                return replace(first, promotes=True, location=None)
            case Marker.GRADIENT if (first, first.results[rest[0]]) in self._marked:
                return plain(
                    "gradient_of %_", [self._marked[first, first.results[rest[0]]][1]], out
                )
            case Marker.GRADIENT:
                return refused(out, "the forward pass reads a gradient of an earlier step")
            case Marker.CHECK:
                self.entry.keep(check := assertion(first, *rest))
                return check
            case Marker.REFUSED:
                return refused(out, first, values_in(rest))
        return first

    def _decompose(self, call: Call) -> list[Any] | None:
        with self._fake_mode:
            decomposed = decompose(call)
        if not decomposed:
            return None
        results, checks = decomposed
        for part in ancestry([*filter(None, results), *checks], self._results.__contains__):
            self._lower(part)
        # PyTorch's decompositions may put anything in the place of a result that few use.
        return [
            self.value(got)
            if got and _shape(got) in (None, _shape(wanted))
            else refused(UNKNOWN, f"result {wanted.index} of {call.op} is not supported")
            for got, wanted in zip(results, call.results, strict=False)
        ]

    def _mark(self, rule: Rule, result: Ref) -> Value:
        before: Value = self.value(result)
        for target, _ in rule.passed:
            if target.call in self._results:
                self.add(self.value(target), rule.origin)
        text = f"custom_gradient %_ {{id = {self._numbers[rule]}}}"
        is_complex = isinstance(before, Complex)
        after = refused(UNKNOWN, _COMPLEX) if is_complex else plain(text, [before], before.type)
        self.add(after, rule.origin._replace(region=result.call.origin.region))
        self._marked[rule, result] = before, after
        return after

    def _pass_gradients(self, rule: Rule, number: int) -> None:
        results = [self._marked[rule, x][1] for x in rule.results if (rule, x) in self._marked]
        for target, gradient in rule.passed:
            is_own = (rule, target) in self._marked
            value = self._marked[rule, target][0] if is_own else self.value(target)
            if isinstance(value, Complex):
                op = refused(UNKNOWN, _COMPLEX)
            else:
                text = f"ap.pass_gradient %_ to %_ {{id = {number}}} : {value.type}"
                operands = [self._operand(gradient, rule.origin), value]
                op = Value(value.type, text, operands, results, has_result=False)
            self.add(op, rule.origin)
            self.entry.keep(op)


_COMPLEX = "a custom gradient of a complex tensor is not supported: use torch.view_as_real"


def _each_part(function: Any, *values: Any) -> Any:
    is_complex = isinstance(values[0], Complex)
    return Complex(*map(function, *values)) if is_complex else function(*values)


def _shape(value: Ref) -> tuple[int, ...] | None:
    return value.geometry.shape if value.geometry else None
