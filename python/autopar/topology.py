"""Ranks, coordinates and groups of a mesh."""

from __future__ import annotations

import dataclasses

from ._native import topology_api
from ._native.topology_api import as_int, as_text, as_values, library


@dataclasses.dataclass(frozen=True)
class Stage:
    """A rank's place in its pipeline. Neighbours wrap around, and a pair is (sender, receiver)."""

    index: int
    is_first: bool
    is_last: bool
    previous_rank: int
    next_rank: int
    send_next: tuple[int, int]
    receive_next: tuple[int, int]
    send_previous: tuple[int, int]
    receive_previous: tuple[int, int]


class Topology:
    """The coordinates of each rank on a mesh, and the process groups.

    An axis can be named by any spelling of its role, and a role that the mesh lacks is an axis of
    size 1. `axes` is one axis or several fused, as in "dp+sep", of which the first is major.
    """

    def __init__(self, mesh: str) -> None:
        """`mesh` is as in a strategy: "dp=2,tp=4"."""
        self._native = topology_api.Topology(
            library().autoparTopologyCreate, as_text(mesh, "the mesh")
        )

    @classmethod
    def from_degrees(cls, /, **degrees: int) -> Topology:
        """The mesh dp, pp, sharding, sep, tp, in that order. A degree that is left out is 1."""
        create = library().autoparTopologyCreateFromDegrees
        return cls(topology_api.Topology(create, *as_values(degrees, "degree")).mesh)

    def __repr__(self) -> str:
        return f"Topology({self.mesh!r})"

    def __eq__(self, other: object) -> bool:
        return self.mesh == other.mesh if isinstance(other, Topology) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.mesh)

    def __reduce__(self) -> tuple[type[Topology], tuple[str]]:
        # A native handle can be neither pickled nor copied.
        return type(self), (self.mesh,)

    @property
    def mesh(self) -> str:
        """The text that a strategy's `mesh` takes."""
        return self._native.mesh

    @property
    def names(self) -> tuple[str, ...]:
        """The axes, major first."""
        return self._native.names

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.size(name) for name in self.names)

    @property
    def world_size(self) -> int:
        return self._native.world_size

    @property
    def parallel_mode(self) -> str:
        """The first of "pipeline", "tensor", "context" and "sharding" above 1, or "data"."""
        return self._native.parallel_mode

    def size(self, axes: str) -> int:
        return self._native.number(library().autoparTopologySize, _axes(axes))

    def rank(self, /, **coordinates: int) -> int:
        """The rank at the coordinates. Only axes of size 1 may be left out."""
        values = as_values(coordinates, "coordinate")
        return self._native.number(library().autoparTopologyRank, *values)

    def coordinates(self, rank: int) -> dict[str, int]:
        query = library().autoparTopologyCoordinates
        values = self._native.numbers(len(self.names), query, _rank(rank))
        return dict(zip(self.names, values, strict=True))

    def with_coordinates(self, rank: int, /, **coordinates: int) -> int:
        """Returns the rank with these coordinates, and with those of `rank` on the other axes."""
        values = as_values(coordinates, "coordinate")
        return self._native.number(library().autoparTopologyWithCoordinates, _rank(rank), *values)

    def ranks_at(self, axes: str, index: int) -> list[int]:
        """The ranks at one index, ascending."""
        count = self.world_size // self.size(axes)
        query = library().autoparTopologyRanksAt
        return self._native.numbers(count, query, _axes(axes), as_int(index, "the index"))

    def groups(self, axes: str) -> list[list[int]]:
        """Returns the groups along `axes`, ordered by their first ranks. Every rank is in one."""
        size = self.size(axes)
        ranks = self._native.numbers(self.world_size, library().autoparTopologyGroups, _axes(axes))
        return [ranks[first : first + size] for first in range(0, len(ranks), size)]

    def group(self, rank: int, axes: str) -> list[int]:
        """The ranks that differ from `rank` only on `axes`, ordered by their index."""
        query = library().autoparTopologyGroup
        return self._native.numbers(self.size(axes), query, _rank(rank), _axes(axes))

    def index(self, rank: int, axes: str) -> int:
        """The rank's position in its group."""
        return self._native.number(library().autoparTopologyIndex, _rank(rank), _axes(axes))

    def first_rank(self, rank: int, axes: str) -> int:
        return self.group(rank, axes)[0]

    def check_group(self, rank: int, axes: str = "dp") -> list[int]:
        """The ranks that share `rank`'s index: those that an overflow check or a norm spans."""
        count = self.world_size // self.size(axes)
        query = library().autoparTopologyCheckGroup
        return self._native.numbers(count, query, _rank(rank), _axes(axes))

    def stage(self, rank: int) -> Stage:
        found = self._native.stage(_rank(rank))
        return Stage(
            index=found.index,
            is_first=bool(found.is_first),
            is_last=bool(found.is_last),
            previous_rank=found.previous_rank,
            next_rank=found.next_rank,
            send_next=tuple(found.send_next),
            receive_next=tuple(found.receive_next),
            send_previous=tuple(found.send_previous),
            receive_previous=tuple(found.receive_previous),
        )


def _rank(rank: int) -> int:
    return as_int(rank, "the rank")


def _axes(axes: str) -> bytes:
    return as_text(axes, "the axes, such as 'dp' or 'dp+sep',")
