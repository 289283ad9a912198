"""Refuses the steps whose effects a compiled update would lose."""

import collections
import contextlib
from collections.abc import Collection, Iterable, Iterator

import torch

from ..failures import Refusal
from ..memory import storage_of
from ..snapshot import Snapshot
from .recorder import find_hooks, step_location
from .tree import Path, Tree, describe


@contextlib.contextmanager
def unchanged_outside(tree: Tree) -> Iterator[None]:
    """The tree is an installed copy."""
    hooks = [find_hooks(each) for each in tree.optimizers()]
    snapshot = Snapshot({"optimizer": tree.root, "hook": hooks}, packages={"torch"})
    try:
        yield
        changed = [x.name for x in snapshot.changes() if id(x.store) not in tree.containers]
        changed += [*snapshot.arrays_changed(), *snapshot.generators_used(), *snapshot.counted()]
    finally:
        snapshot.restore()
    if changed:
        raise Refusal(
            f"the optimizer's step changes '{changed[0]}', which a compiled update cannot follow: "
            "keep tensors and numbers in optimizer.state, or in the optimizer's own attributes",
            step_location(tree.root),
        )


def require_own_memory(tree: Tree, cells: Iterable[Path], written: Collection[Path]) -> None:
    """Each cell is a tensor of its own in the program, so a write to one reaches no other."""
    spans = collections.defaultdict[int, list[tuple[int, int, Path]]](list)
    for path in cells:
        if isinstance(x := tree.get(path), torch.Tensor) and x.numel():
            last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
            first = int(x.storage_offset())
            spans[storage_of(x)].append((first * x.itemsize, (first + last + 1) * x.itemsize, path))
    for shared in spans.values():
        for begin, end, path in shared:
            for other_begin, other_end, other in shared if path in written else ():
                if other != path and begin < other_end and other_begin < end:
                    raise Refusal(
                        f"the optimizer's {describe(path)} shares its memory with "
                        f"{describe(other)}: give it a clone()",
                        step_location(tree.root),
                    )
