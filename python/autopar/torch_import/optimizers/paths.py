"""Makes one program of an optimizer's first step and its later ones, along all of their paths."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..failures import Refusal
from ..source import Location
from ..value import Value, splat
from .cells import Restart, is_number
from .merging import Pair
from .places import Cell, Weight, started
from .recorder import step_location
from .runs import Outcome, Runs
from .tree import Path, Tree, describe

_MOST_PATHS = 32
_ABSENT = object()


class TooManyPaths(Refusal):
    pass


@dataclass
class Part:
    """The update of some of the parameters."""

    # The state that it reads or writes, each with the types of the containers around it.
    cells: dict[Cell, tuple[type, ...]]
    # The plain values that its first step adds or changes.
    statics: dict[Path, tuple[Any, tuple[type, ...]]]
    values: dict[Weight | Cell, Value]


def trace_part(runs: Runs, tree: Tree, names: Collection[str], *, watches: bool) -> Part:
    """Traces a step in which the named parameters have gradients."""
    while True:
        try:
            first = _explore(runs, tree, names, watches)
            later = _explore(runs, first.tree, names, watches)
            _require_alike(runs, first, later, "changes again in the second step", None)
            break
        except Restart:
            continue
    if watches and _explore(runs, later.tree, names, watches).values != later.values:
        raise Refusal(
            "the optimizer computes something else in each step, by a Python value outside of it: "
            "keep what changes in optimizer.state or param_groups",
            step_location(tree.root),
        )
    values = _join(runs, tree, first, later)
    cells = {cell: later.tree.kinds(cell.path) for cell in later.cells.values()}
    statics = {
        path: (value, later.tree.kinds(path))
        for path, value in later.statics.items()
        if tree.get(path) != value and ("param_groups" not in path or tree.get(path) is None)
    }
    return Part(cells, statics, values)


def are_independent(runs: Runs, tree: Tree, names: Collection[str]) -> bool:
    """Whether a step on all of the parameters is the union of steps on one at a time. Those must
    have been traced, so that the types of the state are settled."""

    def values(chosen: Collection[str], answer: bool) -> list[tuple[Any, Value]]:
        first = runs.run(tree, chosen)
        return list(runs.run(first.tree, chosen, default=answer).values.items())

    try:
        return all(
            set(values(names, answer)) == {x for name in names for x in values([name], answer)}
            for answer in (True, False)
        )
    except Restart:
        return False


def _explore(runs: Runs, tree: Tree, names: Collection[str], watches: bool) -> Outcome:
    """Follows both answers of each condition on a tensor, and merges what they leave."""
    paths = 0

    def follow(answers: list[bool]) -> Outcome:
        nonlocal paths
        outcome, paths = runs.run(tree, names, answers, watches=watches), paths + 1
        turns = range(len(answers), len(outcome.answers))
        if paths + len(turns) > _MOST_PATHS:
            raise TooManyPaths(
                "the optimizer takes too many decisions by the values in tensors: use torch.where",
                outcome.conditions[-1].location,
            )
        for turn in reversed(turns):
            other, condition = follow([*outcome.answers[:turn], False]), outcome.conditions[turn]
            fault = "depends on a condition on a tensor"
            _require_alike(runs, outcome, other, fault, condition.location)
            truth, done = runs.graph.adopt([condition.to(torch.bool)])[0], dict[Pair, Value]()
            merged = {
                place: runs.graph.merge(pair, lambda *_, truth=truth: truth, done)
                for place, pair in _pairs(runs, outcome, other)
            }
            outcome = replace(outcome, values=merged)
        return outcome

    return follow([])


def _pairs(runs: Runs, first: Outcome, second: Outcome) -> Iterable[tuple[Weight | Cell, Pair]]:
    for place, like in (first.values | second.values).items():
        kept = runs.graph.get(place, like.type)
        yield place, (first.values.get(place, kept), second.values.get(place, kept))


def _require_alike(
    runs: Runs, first: Outcome, second: Outcome, fault: str, location: Location | None
) -> None:
    """A compiled update has the same state, and the same Python values, after every step."""
    for path in first.cells | first.statics | second.cells | second.statics:
        a, b = (x.cells.get(path) or x.statics.get(path, _ABSENT) for x in (first, second))
        if a == b or (isinstance(a, Cell) and isinstance(b, Cell) and runs.cells.reconcile(a, b)):
            continue
        numbers = [x for x in (a, b) if is_number(x)]
        if numbers and all(
            is_number(x) or (isinstance(x, Cell) and not x.type.shape) for x in (a, b)
        ):
            runs.cells.promote(first.tree, path, numbers[0])
            raise Restart
        raise Refusal(
            f"the form of the optimizer's {describe(path)} {fault}, but compiled state is static: "
            "make it a tensor of one shape and type, from the first step on",
            location or step_location(first.tree.root),
        )


def _join(runs: Runs, tree: Tree, first: Outcome, later: Outcome) -> dict[Weight | Cell, Value]:
    """State starts as zero. Where a first step differs otherwise, a flag in the state selects."""
    graph, done, flags = runs.graph, dict[Pair, Value](), dict[Cell, None]()

    def source(value: Value) -> Value:
        return source(value.operands[0]) if value.text.startswith("ap.convert ") else value

    def choose(owner: str | None, steady: Value, initial: Value) -> Value | None:
        if isinstance(cell := graph.places.get(source(steady)), Cell):
            if source(initial).text in runs.zeros and tree.get(cell.path) is None:
                return None
            owner = cell.owner
        flags[flag := started(owner)] = None
        return graph.get(flag, flag.type)

    values = {}
    for place, pair in _pairs(runs, later, first):
        owner = place.owner if isinstance(place, Cell) else place.name
        values[place] = graph.merge(pair, lambda a, b, owner=owner: choose(owner, a, b), done)
    (true,) = graph.adopt([splat(True, (), torch.bool)])
    return values | dict.fromkeys(flags, true)
