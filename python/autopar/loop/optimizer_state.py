"""The user's optimizers, whose state moves into a trainer and back."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from ..engine import Engine
from ..errors import Error, describe_type
from ..torch_import.optimizers import Update, trace_update
from ..torch_import.optimizers.cells import PLAIN, is_number
from ..torch_import.optimizers.places import STARTED, Cell, started
from ..torch_import.optimizers.tree import Tree, owner_of
from ..torch_import.optimizers.update import Held


class OptimizerState:
    def __init__(self, given: object) -> None:
        self.optimizers: list[Optimizer] = (
            list(given) if isinstance(given, list | tuple) else [given]
        )
        for each in self.optimizers or [None]:
            if not isinstance(each, Optimizer):
                raise Error(
                    "the optimizer must be a torch.optim.Optimizer or a list of them, but is "
                    f"{describe_type(each)}"
                )
        # Whether the trainer's state is newer than the optimizers'.
        self.is_stale = False
        self._updates: dict[frozenset[str], Update] = {}
        self._forms: object = None
        self._marks: object = None

    def parameters(self) -> Iterator[torch.Tensor]:
        return (
            x for each in self.optimizers for group in each.param_groups for x in group["params"]
        )

    def trace(self, tensors: Mapping[str, torch.Tensor], trained: Collection[str]) -> Update:
        if (key := frozenset(trained)) not in self._updates:
            self._updates[key] = trace_update(self.optimizers, tensors, trained)
            self._forms = self._find_forms()
        return self._updates[key]

    def forget(self) -> None:
        self._updates.clear()

    def find_change(self) -> str | None:
        """Why the traced steps no longer hold, if they do not."""
        if self._updates and self._forms != self._find_forms():
            return "the optimizer's groups or options have changed"
        for update in self._updates.values():
            if guard := update.broken_guard():
                return (
                    f"{guard.location}: the optimizer needs the value of a setting that has changed"
                )
        return None

    def _find_forms(self) -> object:
        """All that a trace takes as given: the parameters, and the options that are no numbers."""
        return [
            (path, leaf if isinstance(leaf, PLAIN) else id(leaf))
            for each in self.optimizers
            for path, leaf in Tree(each, {}, {}).leaves(with_state=False).items()
            if not str(path[0]).startswith("_") and not is_number(leaf)
            if isinstance(leaf, PLAIN) or path[-2:-1] == ("params",)
        ]

    def note_step(self) -> None:
        self.is_stale = True
        for each in self.optimizers:
            # A scheduler warns if it steps before this is set.
            vars(each)["_opt_called"] = True

    def mark(self, update: Update) -> None:
        self._marks = self._find_marks(update)

    def is_edited(self, update: Update) -> bool:
        return self._marks != self._find_marks(update)

    def _find_marks(self, update: Update) -> object:
        """They change if the user writes to the state. While it is empty, that costs nothing."""
        marks: list[object] = []
        for held in update.optimizers:
            is_empty = not any(held.tree.root.state.values())
            for cell in held.cells.values():
                if not (is_empty and cell.owner):
                    leaf = held.tree.get(cell.path)
                    marks.append((id(leaf), leaf._version) if torch.is_tensor(leaf) else repr(leaf))
        return marks

    def upload(self, engine: Engine, update: Update, *, is_zero: bool = False) -> None:
        """With `is_zero`, the engine's state is known to be, so what is absent needs no writing."""
        values = {name: x for held in update.optimizers for name, x in _leaves(held).items()}
        cells = {name: x for held in update.optimizers for name, x in held.cells.items()}

        def make(name: str) -> torch.Tensor:
            leaf, cell = values[name], cells[name]
            value = torch.as_tensor(0 if leaf is None else leaf, dtype=cell.stored)
            if value.is_meta:
                raise Error(f"the optimizer's '{name}' is on the meta device, and so has no value")
            return value.detach().cpu().expand(cell.type.shape)

        engine.fill([name for name, x in values.items() if x is not None or not is_zero], make)
        self.is_stale = False
        self.mark(update)

    def write_back(self, engine: Engine, update: Update) -> None:
        for held in update.optimizers:
            flags = {x.owner: name for name, x in held.cells.items() if x == started(x.owner)}
            waiting = {owner for owner, name in flags.items() if not engine.fetch(name)}
            for name, cell in held.cells.items():
                if cell.path[-1] != STARTED and cell.owner not in waiting:
                    held.tree.put(
                        cell.path, _as_leaf(held, cell, engine.fetch(name)), held.kinds[cell.path]
                    )
            for path, value in held.statics.items():
                if owner_of(path) not in waiting:
                    held.tree.put(path, value, held.kinds[path])
        self.is_stale, self._forms = False, self._find_forms()
        self.mark(update)

    def print_groups(self) -> str:
        """The groups' settings as JSON, which may hold infinities."""

        def is_plain(value: Any) -> bool:
            if isinstance(value, list | tuple):
                return all(map(is_plain, value))
            return isinstance(value, int | float | str | None) or getattr(value, "ndim", None) == 0

        groups = [
            [
                {k: x for k, x in group.items() if k != "params" and is_plain(x)}
                for group in each.param_groups
            ]
            for each in self.optimizers
        ]
        return json.dumps(groups, default=lambda scalar: scalar.item())

    def restore_groups(self, text: str) -> bool:
        """Returns whether the optimizers have as many groups as were saved."""
        saved = json.loads(text)
        if list(map(len, saved)) != [len(each.param_groups) for each in self.optimizers]:
            return False
        for each, groups in zip(self.optimizers, saved, strict=True):
            for group, settings in zip(each.param_groups, groups, strict=True):
                group.update({key: _like(group.get(key), x) for key, x in settings.items()})
        return True


def _leaves(held: Held) -> dict[str, Any]:
    """What the optimizer holds for each cell, or None."""
    leaves = {name: held.tree.get(cell.path) for name, cell in held.cells.items()}
    begun = {held.cells[name].owner for name, leaf in leaves.items() if leaf is not None} - {None}
    for name, cell in held.cells.items():
        if cell.path[-1] == STARTED and held.is_from_empty:
            leaves[name] = (cell.owner in begun if cell.owner else bool(begun)) or None
    return leaves


def _like(old: Any, new: Any) -> Any:
    if torch.is_tensor(old) and is_number(new):
        return old.new_tensor(new)
    return tuple(new) if isinstance(old, tuple) and isinstance(new, list) else new


def _as_leaf(held: Held, cell: Cell, value: torch.Tensor) -> Any:
    """A parameter's state is on its device and, as `load_state_dict` leaves it, in its type."""
    value = value.to(cell.type.dtype)
    if cell.is_number:
        return value.item()
    if not cell.owner or cell.path[-1] == "step":
        return value
    owner = held.tree.tensors[cell.owner]
    is_rounded = owner.itemsize == 2 and value.dtype == torch.float32
    return value.to("cpu" if owner.is_meta else owner.device, owner.dtype if is_rounded else None)
