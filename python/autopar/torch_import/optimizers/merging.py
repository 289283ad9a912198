"""Joins the ops of runs that took different paths into one program, which selects between them.

Equal ops are one object here. Two values are merged from their results downwards: where both are
the same op, their operands are merged instead. So a `select` stands where the paths really differ,
and all that follows it is computed once.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from ..source import Location
from ..syntax import TensorType
from ..value import RANDOM_ID, Value, select
from .places import Place

Pair = tuple[Value, Value]


def in_order(roots: Iterable[Value], is_done: Callable[[Value], bool]) -> list[Value]:
    """The ops that the roots need, up to those that are done. Operands come before their users."""
    order: dict[Value, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            order[value] = None
        elif value not in order and not is_done(value):
            pending.append((value, True))
            pending += [(need, False) for need in reversed([*value.operands, *value.checks])]
    return list(order)


class Graph:
    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._own: set[Value] = set()
        # What each `ap.get` reads.
        self.places: dict[Value, Place] = {}

    def get(self, place: Place, of: TensorType) -> Value:
        own = self._values.setdefault(place, Value(of, "ap.get"))
        self._own.add(own)
        self.places[own] = place
        return own

    def _op(self, like: Value, needs: Sequence[Value], draw: int = 0) -> Value:
        key = like.text, like.type, like.refusal, draw, *needs
        if key not in self._values:
            count = len(like.operands)
            self._values[key] = replace(like, operands=needs[:count], checks=needs[count:])
            self._own.add(self._values[key])
        return self._values[key]

    def adopt(self, roots: Sequence[Value]) -> list[Value]:
        """The graph's own values for those of one run."""
        copies: dict[Value, Value] = {}
        draws = Counter[str]()
        for value in in_order(roots, self._own.__contains__):
            draws[value.text] += RANDOM_ID in value.text
            needs = [copies.get(x, x) for x in (*value.operands, *value.checks)]
            copies[value] = self._op(value, needs, draws[value.text])
        return [copies.get(root, root) for root in roots]

    def merge(
        self, pair: Pair, choose: Callable[[Value, Value], Value | None], done: dict[Pair, Value]
    ) -> Value:
        """`choose` gives the condition under which the first of two values holds, or None if the
        first always does."""
        pending = [pair]
        while pending:
            a, b = current = pending[-1]
            if current in done or a is b:
                done.setdefault(pending.pop(), a)
            elif not self._are_same_op(a, b):
                condition = choose(a, b)
                done[current] = a if condition is None else self._select(condition, a, b)
            else:
                parts = list(zip((*a.operands, *a.checks), (*b.operands, *b.checks), strict=True))
                if missing := [part for part in parts if part not in done]:
                    pending += missing
                else:
                    done[current] = self._op(a, [done[part] for part in parts])
        return done[pair]

    def _are_same_op(self, a: Value, b: Value) -> bool:
        def form(x: Value) -> Hashable:
            return x.text, x.type, x.refusal, len(x.checks), *(y.type for y in x.operands)

        return bool(a.operands) and RANDOM_ID not in a.text and form(a) == form(b)

    def _select(self, condition: Value, a: Value, b: Value) -> Value:
        selected = select(condition, a, b)
        selected.location = a.location or b.location or Location()
        return self.adopt([selected])[0]
