"""How a strategy divides a batch's rows among the processes that read their own."""

import bisect
import functools
import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from .errors import Error
from .topology import Topology

_ROLES = {"dp": "dp", "data": "dp", "sharding": "sharding", "fsdp": "sharding", "ep": "ep"}
# The largest of an axis's shares becomes this number, which all small ones divide.
_WHOLE = 720720


def row_axes(mesh: str) -> list[str]:
    """The axes that split the rows, major first. Ranks that share experts are neighbours."""
    topology = Topology(mesh)
    origin = dict.fromkeys(topology.names, 0)

    def distance(axis: str) -> int:
        return topology.rank(**origin | {axis: 1}) if topology.size(axis) > 1 else 0

    return [*sorted(("dp", "sharding"), key=distance, reverse=True), "ep"]


def role_of(axis: str) -> str | None:
    """The name that `row_axes` has for an axis, if it splits the rows."""
    return _ROLES.get(axis.strip().lower())


def _as_weights(axis: str, sizes: Sequence[float], count: int) -> tuple[int, ...]:
    if len(sizes) != count or min(sizes) <= 0:
        raise Error(f"'shares.{axis}' needs a number above 0 for each position on that axis")
    is_whole = all(size == int(size) <= _WHOLE for size in sizes)
    weights = [int(x) if is_whole else max(round(x / max(sizes) * _WHOLE), 1) for x in sizes]
    return tuple(weight // math.gcd(*weights) for weight in weights)


@functools.lru_cache(maxsize=4096)
def _apportion(rows: int, weights: tuple[int, ...]) -> list[int]:
    """The compiler's rounding, as in lib/Sharding/Shares.cpp."""
    if rows <= len(weights):
        return [int(position < rows) for position in range(len(weights))]
    spare, total = rows - len(weights), sum(weights)
    pieces = [max(spare * weight // total, 1) for weight in weights]
    queue = sorted((Fraction(pieces[i] + 1, weight), i) for i, weight in enumerate(weights))
    for _ in range(rows - sum(pieces)):
        i = queue[0][1]
        pieces[i] += 1
        heapq.heapreplace(queue, (Fraction(pieces[i] + 1, weights[i]), i))
    return pieces


@dataclass(frozen=True)
class RowSplit:
    """A batch's *size* is the rows of each part if the shares are equal, and else those of all."""

    weights: Mapping[str, tuple[int, ...]]
    """For each of `row_axes`, its shares in lowest terms."""

    @classmethod
    def of(cls, strategy: Mapping[str, Any]) -> "RowSplit":
        topology = Topology(strategy["mesh"])
        weights = {axis: (1,) * topology.size(axis) for axis in row_axes(strategy["mesh"])}
        for axis, sizes in strategy.get("shares", {}).items():
            if role := role_of(axis):
                weights[role] = _as_weights(axis, sizes, topology.size(role))
        return cls(weights)

    @functools.cached_property
    def _parts(self) -> list[int]:
        """The relative number of rows at each position of the batch."""
        parts = [1]
        for weights in self.weights.values():
            parts = [part * weight for part in parts for weight in weights]
        return parts

    @property
    def is_equal(self) -> bool:
        return max(self._parts) == 1

    @property
    def forbids_micro_batches(self) -> bool:
        """With unequal parts, each rank along `ep` would need the others' rows too."""
        return not self.is_equal and len(self.weights.get("ep", ())) > 1

    def check_micro_batches(self, count: int) -> None:
        if count > 1 and self.forbids_micro_batches:
            raise Error(
                "with shares of the batch, micro-batches and an 'ep' axis, every rank along 'ep' "
                "reads the rows of all: pass global batches, or set micro_batches to 1"
            )

    def deal(self, size: int) -> list[int]:
        """The rows at each position."""
        if self.is_equal:
            return [size] * len(self._parts)
        rows = [size]
        for weights in self.weights.values():
            rows = [piece for own in rows for piece in _apportion(own, weights)]
        return rows

    def measure(self, rows: Sequence[int]) -> int:
        """The smallest size that deals each position at least its rows."""
        if self.is_equal:
            return max(rows)

        def covers(size: int) -> bool:
            return all(got >= own for got, own in zip(self.deal(size), rows, strict=True))

        enough = max(sum(rows), 1)
        while not covers(enough):
            enough *= 2
        return bisect.bisect_left(range(enough), True, key=covers)

    def guess(self, rows: int, position: int) -> list[int]:
        """The rows at each position, if they are in proportion to those at one."""
        return [round(rows * part / self._parts[position]) for part in self._parts]
