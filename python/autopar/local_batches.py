"""Batches of which each process has only its own rows, as a `DistributedSampler` deals them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import batches
from ._native.runtime_api import Executable
from .errors import Error
from .row_split import RowSplit, row_axes
from .topology import Topology

if TYPE_CHECKING:
    from .engine import Engine

Shapes = dict[str, tuple[int, ...]]


def is_local(choice: object) -> bool:
    if choice not in ("global", "local"):
        raise Error(f"batches must be 'global' or 'local', not {choice!r}")
    return choice == "local"


@functools.cache
def find_place(mesh: str, rank: int) -> tuple[int, int]:
    """The position of a rank's rows in the batch, and the number of positions."""
    topology, axes = Topology(mesh), "+".join(row_axes(mesh))
    return topology.index(rank, axes), topology.size(axes)


def with_rows(shapes: Shapes, names: Sequence[str], rows: int) -> Shapes:
    return shapes | {name: (rows, *shapes[name][1:]) for name in names}


def guess_shapes(own: Shapes, split: RowSplit, position: int) -> list[Shapes]:
    """The shapes at each position, if they differ from this one's only by their shares."""
    parts = [dict(own) for _ in split.guess(1, position)]
    for name in row_inputs([own]):
        for part, rows in zip(parts, split.guess(own[name][0], position), strict=True):
            part[name] = (rows, *own[name][1:])
    return parts


def row_inputs(parts: Sequence[Shapes]) -> list[str]:
    """The inputs with a row for each sample. One row beside inputs of several is shared by all."""
    rows = {name: {part[name][0] for part in parts} for name, shape in parts[0].items() if shape}
    return [name for name, counts in rows.items() if counts != {1}] or list(rows)


def gather_shapes(
    engine: Engine, mesh: str, own: Shapes | Error, *, flag: bool = False
) -> tuple[list[Shapes], bool]:
    """The shapes at each position of the batch, and whether any process has set `flag`. A process
    that has no batch passes its error."""
    gathered = engine.gather(
        "step or evaluate", [str(own) if isinstance(own, Error) else own, flag]
    )
    if isinstance(own, Error):
        raise own
    parts: dict[int, Shapes] = {}
    for rank, (sent, _) in enumerate(gathered):
        if isinstance(sent, str):
            raise Error(f"rank {rank}: {sent}")
        shapes = {name: tuple(shape) for name, shape in sent.items()}
        first = parts.setdefault(find_place(mesh, rank)[0], shapes)
        if _ranks(shapes) != _ranks(parts[min(parts)]):
            raise Error(f"ranks 0 and {rank} were given batches of different inputs")
        if shapes != first:
            raise Error(
                f"rank {rank} has the data_rank of an earlier one, but was given other rows: give "
                "the sampler rank=trainer.data_rank and num_replicas=trainer.data_size"
            )
    return [parts[position] for position in sorted(parts)], any(x for _, x in gathered)


def _ranks(shapes: Shapes) -> dict[str, int]:
    return {name: len(shape) for name, shape in shapes.items()}


def joined(parts: Sequence[Shapes]) -> Shapes:
    """The shapes of the global batch."""
    whole, names = dict(parts[0]), row_inputs(parts)
    for name, shape in parts[0].items():
        fixed = slice(name in names, None)
        if other := next((x[name] for x in parts if x[name][fixed] != shape[fixed]), None):
            raise Error(
                f"the processes' parts of '{name}' have the shapes {list(shape)} and {list(other)}"
                ": give them one length, as parallelize does with pad"
            )
        if name in names:
            whole[name] = (sum(part[name][0] for part in parts), *shape[1:])
    return whole


def choose_executable(engine: Engine, batch: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """Returns the executable for the global batch, and the inputs in this process's part."""
    own: Shapes | Error
    try:
        own = engine.to_tensors(batch).shapes()
    except Error as error:
        own = error
    whole = joined(gather_shapes(engine, engine.strategy["mesh"], own)[0])
    if found := _find_executable(engine, whole, batch):
        return found
    raise Error(
        f"the processes' rows make a batch of {batches.describe(whole)}, which no executable "
        "takes; import the model with the shapes of the global batch"
    )


def guess_executable(
    engine: Engine, batch: Mapping[str, Any], split: RowSplit, position: int
) -> tuple[int, dict[str, Any]] | None:
    """What `choose_executable` returns if `guess_shapes` is right."""
    parts = guess_shapes(engine.to_tensors(batch).shapes(), split, position)
    return _find_executable(engine, joined(parts), batch)


def _find_executable(
    engine: Engine, whole: Shapes, batch: Mapping[str, Any]
) -> tuple[int, dict[str, Any]] | None:
    for index, executable in enumerate(engine.executables):
        inputs = [info for info in executable.inputs if info.role == "batch"]
        if whole == {info.names[0]: tuple(info.shape) for info in inputs}:
            return index, {name: batch[name] for name in whole}
    return None


def shards(executable: Executable, rank: int, batch: Mapping[str, Any]) -> dict[str, Any]:
    """What the rank needs of its rows, which is less where the mesh also splits the sequence."""
    result = dict(batch)
    for index, info in enumerate(executable.inputs):
        name = info.names[0]
        for dim, size in enumerate(info.shape if info.role == "batch" else ()):
            needed = executable.input_shard(index, rank, dim)
            count, value = sum(map(len, needed)), result[name]
            given = value.shape[dim] if hasattr(value, "shape") else size if dim else len(value)
            if given == size and count != size:
                import torch

                positions = torch.tensor([x for span in needed for x in span], dtype=torch.int64)
                value = torch.as_tensor(value)
                result[name] = value.index_select(dim, positions.to(value.device))
            elif given != count:
                raise Error(
                    f"rank {rank} was given {given} of the {size} rows of '{name}', but computes "
                    f"on {count}: give every process as many rows, or its part by the strategy's "
                    "shares, or let parallelize pad them"
                )
    return result
