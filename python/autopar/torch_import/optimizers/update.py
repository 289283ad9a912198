"""The traced update of all optimizers: its ops, its state, and what each step must pass."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...errors import Error
from .. import syntax
from ..printer import Entry
from ..source import Location
from ..value import Value
from .merging import in_order
from .paths import Part
from .places import STARTED, Cell, Place, Weight, renamed
from .recorder import step_location
from .runs import Runs
from .scalars import Formula, Guard, evaluate
from .tree import Path, Tree


class Piece(NamedTuple):
    """A traced part, applied to the parameter `name` in the place of `traced`."""

    part: Part
    traced: str = ""
    name: str = ""

    def path(self, path: Path) -> Path:
        return renamed(path, self.traced, self.name)

    def place(self, place: Place) -> Place:
        if isinstance(place, Cell):
            return place._replace(path=self.path(place.path))
        is_own = isinstance(place, Weight) and place.name == self.traced
        return place._replace(name=self.name) if is_own and isinstance(place, Weight) else place


@dataclass(eq=False)
class Held:
    """What the program keeps for one optimizer."""

    tree: Tree
    guards: list[Guard]
    # By the program's names.
    cells: dict[str, Cell] = field(default_factory=dict)
    settings: dict[Formula, str] = field(default_factory=dict)
    # The types of the containers around each leaf that a first step adds.
    kinds: dict[Path, tuple[type, ...]] = field(default_factory=dict)
    statics: dict[Path, Any] = field(default_factory=dict)
    # The paths of the cells that a first step adds.
    created: set[Path] = field(default_factory=set)


class Update:
    def __init__(self) -> None:
        self.optimizers: list[Held] = []
        # The names of the weights that it writes.
        self.weights: set[str] = set()
        # The ops in their order. An access has its place, and no text yet.
        self._ops: list[tuple[Value, Place | None, int]] = []

    def add(self, tree: Tree, start: Tree, runs: Runs, pieces: Iterable[Piece]) -> None:
        """The pieces were traced from `start`, which is `tree` or a copy without state."""
        held = Held(tree, list(runs.guards.values()))
        earlier = set(self.weights)
        self.optimizers.append(held)
        done = set[Place]()
        for piece in pieces:
            copies: dict[Value, Value] = {}
            for place, result in piece.part.values.items():
                # Independent pieces all give the optimizer's own count the same value.
                if piece.place(place) in done:
                    continue
                done.add(piece.place(place))
                for value in in_order([result], copies.__contains__):
                    operands, checks = (
                        [copies[x] for x in xs] for xs in (value.operands, value.checks)
                    )
                    copies[value] = replace(value, operands=operands, checks=checks)
                    read = runs.graph.places.get(value)
                    self._append(copies[value], read and piece.place(read), earlier)
                setter = Value(result.type, "ap.set", [copies[result]], has_result=False)
                setter.location = result.location
                self._append(setter, piece.place(place), earlier)
            for path, (value, kinds) in piece.part.statics.items():
                held.statics[piece.path(path)], held.kinds[piece.path(path)] = value, kinds
            held.kinds |= {piece.path(cell.path): kinds for cell, kinds in piece.part.cells.items()}
        held.created = {x.path for x in held.cells.values() if start.get(x.path) is None}

    def _append(self, op: Value, place: Place | None, earlier: set[str]) -> None:
        number, held = len(self.optimizers) - 1, self.optimizers[-1]
        self._ops.append((op, place, number))
        if isinstance(place, Weight):
            if place.name in earlier:
                raise Error(
                    f"{step_location(held.tree.root)}: '{place.name}' is in two optimizers; give "
                    "each parameter to one"
                )
            self.weights |= set() if op.has_result else {place.name}
        elif isinstance(place, Cell):
            if held.cells.setdefault(place.name(number), place) != place:
                raise Error(f"the optimizer has two tensors that are named '{place.name(number)}'")
        elif place:
            held.settings.setdefault(place, f"optimizer.{number}.{len(held.settings)}")

    def entry(self, symbol: Callable[[str], str]) -> Entry:
        """`symbol` gives the program's symbol for a tensor's name."""
        entry, copies = Entry(""), dict[Value, Value]()
        for op, place, number in self._ops:
            operands, checks = ([copies[x] for x in xs] for xs in (op.operands, op.checks))
            own = copies[op] = replace(op, operands=operands, checks=checks, location=None)
            if place is not None:
                subject = self._describe(place, number, symbol)
                own.text = f"{op.text} {subject}{'' if op.has_result else ', %_'} : {op.type}"
            entry.add([own], op.location or Location())
            if not op.has_result:
                entry.keep(own)
        return entry

    def _describe(self, place: Place, number: int, symbol: Callable[[str], str]) -> str:
        if isinstance(place, Weight):
            return f"{place.part} of {symbol(place.name)}"
        if not isinstance(place, Cell):
            return f"setting {syntax.string(self.optimizers[number].settings[place])}"
        owner = f" of {symbol(place.owner)}" if place.owner else ""
        return f"state {syntax.string(place.key(number))}{owner}"

    def cells(self) -> dict[str, tuple[syntax.TensorType, bool]]:
        """Two updates with equal results here keep the same state."""
        return {
            name: (cell.type._replace(dtype=cell.stored), cell.path[-1] == STARTED)
            for held in self.optimizers
            for name, cell in held.cells.items()
        }

    def settings(self) -> dict[str, float]:
        """The arguments for a step, from what the optimizers hold now."""
        return {
            name: float(evaluate(formula, held.tree))
            for held in self.optimizers
            for formula, name in held.settings.items()
        }

    def broken_guard(self) -> Guard | None:
        guards = ((guard, held.tree) for held in self.optimizers for guard in held.guards)
        return next((guard for guard, tree in guards if not guard.holds(tree)), None)
