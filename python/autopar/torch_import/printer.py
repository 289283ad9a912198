"""Prints globals and entries as an MLIR module."""

import io
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from . import syntax
from .source import Location
from .value import OPERAND, RANDOM_ID, Value


class Entry:
    """The ops of one entry, in the order in which the model ran them. The optimizer has no name."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._ops: list[Value] = []
        self._effects: list[Value] = []
        self._expressions: dict[Hashable, int] = {}
        self._numbers: dict[Value, int] = {}

    def add(
        self, values: Iterable[Value], location: Location, attributes: Sequence[str] = ()
    ) -> None:
        """Appends the ops behind `values` that are not here yet, operands first."""
        pending = [(value, False) for value in reversed(list(values))]
        while pending:
            value, ready = pending.pop()
            if ready and value.location is None:
                value.location, value.attributes = location, attributes
                self._ops.append(value)
            elif value.location is None:
                pending.append((value, True))
                pending += [(need, False) for need in reversed([*value.checks, *value.operands])]

    def add_effect(self, text: str, value: Value) -> None:
        """Appends an output or a write, which keeps `value` alive."""
        effect = Value(value.type, f"ap.{text}, %_ : {value.type}", [value], has_result=False)
        self.add([effect], value.location or Location())
        self.keep(effect)

    def keep(self, op: Value) -> None:
        """Says that an op is needed, although no other uses it."""
        self._effects.append(op)

    def are_alike(self, first: Sequence[Value], second: Sequence[Value]) -> bool:
        """Whether two lists of values are computed in the same way."""
        self.add([*first, *second], Location())
        numbers = _numbered(self._ops, self._expressions, self._numbers)
        return [numbers[x] for x in first] == [numbers[x] for x in second]

    def first_difference(self, other: "Entry") -> Location | None:
        """The place of an op that only one of the entries needs. Their order does not matter."""
        expressions: dict[Hashable, int] = {}
        own, others = (_numbered(entry.live_ops(), expressions, {}) for entry in (self, other))
        for numbers, rest in ((others, set(own.values())), (own, set(others.values()))):
            for op, number in numbers.items():
                if number not in rest:
                    return op.location
        return None

    def live_ops(self) -> list[Value]:
        live = set(self._effects)
        for op in reversed(self._ops):
            if op in live:
                live.update(op.operands, op.checks)
        return [op for op in self._ops if op in live]


def _numbered(
    ops: Iterable[Value], expressions: dict[Hashable, int], numbers: dict[Value, int]
) -> dict[Value, int]:
    """Adds to `numbers` one for each op, which is equal for ops that compute the same."""
    for op in itertools.islice(ops, len(numbers), None):
        needs = tuple(numbers[need] for need in (*op.operands, *op.checks))
        if op.text.startswith("ap.convert ") and op.type == op.operands[0].type:
            numbers[op] = needs[0]
        else:
            numbers[op] = expressions.setdefault((op.text, needs), len(expressions))
    return numbers


def _with_attributes(op: Value) -> str:
    if not op.attributes or not op.operands:
        return op.text
    line, newline, region = op.text.partition("\n")
    head, _, types = line.rpartition(" : ")
    head = f"{head[:-1]}, " if head.endswith("}") else f"{head} {{"
    return f"{head}{', '.join(op.attributes)}}} : {types}{newline}{region}"


def print_module(
    declarations: Sequence[str], entries: Sequence[Entry], lists: Mapping[str, Sequence[str]]
) -> bytes:
    """`lists` has the module's attributes. An empty one is left out."""
    # A BytesIO hands over its buffer, so the text of a large constant is never copied.
    output = io.BytesIO()
    # A large constant is printed once, as an alias, however many entries use it.
    constants: dict[str, str] = {}
    locations: dict[Location, str] = {}
    body = [f"  {declaration}" for declaration in declarations]
    random_ops = 0
    for entry in entries:
        names: dict[Value, str] = {}
        body.append(f"  ap.entry @{entry.name} {{" if entry.name else "  ap.optimizer {")
        for op in entry.live_ops():
            text = _with_attributes(op)
            if RANDOM_ID in text:
                text, random_ops = text.replace(RANDOM_ID, str(random_ops)), random_ops + 1
            if op.data is not None:
                if text not in constants:
                    constants[text] = f"#data{len(constants)}"
                    output.write(f"{constants[text]} = ".encode())
                    output.writelines(syntax.hex_attribute(op.data))
                    output.write(b"\n")
                text = f"ap.constant {constants[text]}"
            for operand in op.operands:
                text = text.replace(OPERAND, names[operand], 1)
            if op.has_result:
                names[op] = f"%{len(names)}"
                text = f"{names[op]} = {text}"
            alias = locations.setdefault(op.location or Location(), f"#loc{len(locations)}")
            body.append(f"    {text} loc({alias})")
        body.append("  }")
    listed = ", ".join(f"{k} = [{', '.join(map(syntax.string, x))}]" for k, x in lists.items() if x)
    lines = [f"module attributes {{{listed}}} {{" if listed else "module {", *body, "}"]
    lines += [f"{alias} = loc({_location(place)})" for place, alias in locations.items()]
    output.writelines(f"{line}\n".encode() for line in lines)
    return output.getvalue()


def _location(place: Location) -> str:
    source = f"{syntax.string(place.file)}:{place.line}:0" if place.file else "unknown"
    return f"{syntax.string(place.module)}({source})" if place.module else source
