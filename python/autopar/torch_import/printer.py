"""Prints globals and entries as an MLIR module."""

from collections.abc import Iterable, Sequence

from . import syntax
from .source import Location
from .value import OPERAND, RANDOM_ID, Value

# A longer constant is printed once, as an alias, however many entries use it.
_INLINE_CONSTANT_LENGTH = 200


class Entry:
    """The ops of one entry, in the order in which the model ran them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._ops: list[Value] = []
        self._effects: list[Value] = []

    def add(self, values: Iterable[Value], location: Location) -> None:
        """Appends the ops behind `values` that are not here yet, operands first."""
        pending = [(value, False) for value in reversed(list(values))]
        while pending:
            value, ready = pending.pop()
            if ready and value.location is None:
                value.location = location
                self._ops.append(value)
            elif value.location is None:
                pending.append((value, True))
                pending += [(need, False) for need in reversed([*value.checks, *value.operands])]

    def add_effect(self, text: str, value: Value) -> None:
        """Appends an output or a write, which keeps `value` alive."""
        effect = Value(value.type, f"ap.{text}, %_ : {value.type}", [value], has_result=False)
        self.add([effect], value.location or Location())
        self._effects.append(effect)

    def live_ops(self) -> list[Value]:
        live = set(self._effects)
        for op in reversed(self._ops):
            if op in live:
                live.update(op.operands, op.checks)
        return [op for op in self._ops if op in live]


def print_module(declarations: Sequence[str], entries: Sequence[Entry]) -> str:
    constants: dict[str, str] = {}
    locations: dict[Location, str] = {}
    body = [f"  {declaration}" for declaration in declarations]
    random_ops = 0
    for entry in entries:
        names: dict[Value, str] = {}
        body.append(f"  ap.entry @{entry.name} {{")
        for op in entry.live_ops():
            text = op.text
            if RANDOM_ID in text:
                text, random_ops = text.replace(RANDOM_ID, str(random_ops)), random_ops + 1
            if len(text) > _INLINE_CONSTANT_LENGTH and text.startswith("ap.constant "):
                literal = text.removeprefix("ap.constant ")
                text = f"ap.constant {constants.setdefault(literal, f'#data{len(constants)}')}"
            for operand in op.operands:
                text = text.replace(OPERAND, names[operand], 1)
            if op.has_result:
                names[op] = f"%{len(names)}"
                text = f"{names[op]} = {text}"
            alias = locations.setdefault(op.location or Location(), f"#loc{len(locations)}")
            body.append(f"    {text} loc({alias})")
        body.append("  }")
    lines = [f"{alias} = {literal}" for literal, alias in constants.items()]
    lines += ["module {", *body, "}"]
    lines += [f"{alias} = loc({_location(place)})" for place, alias in locations.items()]
    return "\n".join(lines) + "\n"


def _location(place: Location) -> str:
    source = f"{syntax.string(place.file)}:{place.line}:0" if place.file else "unknown"
    return f"{syntax.string(place.module)}({source})" if place.module else source
