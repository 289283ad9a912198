"""The user's optimizers, whose state moves into a trainer and back."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from ..engine import Engine
from ..errors import Error, describe_type
from ..torch_import.optimizers import Update, trace_update
from ..torch_import.optimizers.cells import is_number
from ..torch_import.optimizers.places import STARTED, Cell, started
from ..torch_import.optimizers.scalars import Guard
from ..torch_import.optimizers.tree import GuardedState, Tree, is_in_state, owner_of
from ..torch_import.optimizers.update import Held
from . import guards
from .optimizer_changes import Marks, Options


class OptimizerState:
    def __init__(self, given: object) -> None:
        listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        self.optimizers: list[Optimizer] = listed
        for each in listed or [None]:
            if not isinstance(each, Optimizer):
                raise Error(
                    "the optimizer must be a torch.optim.Optimizer or a list of them, but is "
                    f"{describe_type(each)}"
                )
        # It is called before any use of state that is stale.
        self.refresh: Callable[[], None] = lambda: None
        self._is_stale, self._guard = False, guards.Guard()
        self._updates: dict[frozenset[str], Update] = {}
        self._options: Options | None = None
        # None while the state is being written back.
        self._marks: Marks | None = None
        # The parameters whose state a loaded checkpoint could not hold.
        self.lacking: set[str] = set()

    def with_wrapped(self) -> list[Optimizer]:
        return [x for each in self.optimizers for x in Tree(each, {}, {}).optimizers()]

    @property
    def is_stale(self) -> bool:
        """Whether the trainer's state is newer than the optimizers'."""
        return self._is_stale

    @is_stale.setter
    def is_stale(self, is_stale: bool) -> None:
        for own in map(vars, self.with_wrapped()) if is_stale != self._is_stale else ():
            if type(state := own.get("state")) is GuardedState:
                own["state"] = state = state.own
            if is_stale and state is not None:
                own["state"] = GuardedState(state, self.refresh)
        self._is_stale = is_stale

    def parameters(self) -> Iterator[torch.Tensor]:
        return (
            x for each in self.optimizers for group in each.param_groups for x in group["params"]
        )

    def trace(self, tensors: Mapping[str, torch.Tensor], trained: Collection[str]) -> Update:
        for name in self.lacking.intersection(trained):
            if not any(x.state.get(tensors[name]) for x in self.optimizers):
                raise Error(
                    f"'{name}' was frozen when the checkpoint was saved, so that lacks its "
                    "optimizer's state: load the optimizer's own state_dict(), or load the "
                    "checkpoint with partial=True to start that state anew"
                )
        if (key := frozenset(trained)) not in self._updates:
            self._updates[key] = trace_update(self.optimizers, tensors, trained)
            self._options = Options(self.with_wrapped(), tensors)
        return self._updates[key]

    def forget(self) -> None:
        self._updates.clear()

    def find_broken_guard(self) -> Guard | None:
        return next(
            filter(None, (update.broken_guard() for update in self._updates.values())), None
        )

    def find_change(self) -> str | None:
        """The name of something that the traced steps took as given, and that has changed."""
        if self._options and not self._updates:
            return "state"
        return self._options.find_change() if self._options else None

    def note_step(self) -> None:
        self.is_stale = True
        for each in self.optimizers:
            # A scheduler warns if it steps before this is set.
            vars(each)["_opt_called"] = True

    def mark(self, update: Update) -> None:
        self._marks = marks = Marks(update)
        self._guard.watch(marks.tensors, ())

    def release(self) -> None:
        self.is_stale = False
        self._guard.watch((), ())

    def has_edits(self, update: Update) -> bool:
        """Whether the user has written to the state."""
        if not self._marks or self._marks.hold(is_guarded=self.is_stale):
            return False
        if self.is_stale:
            self.mark(update)
            raise Error(
                "the optimizer's state was changed while it was older than the trainer's, which "
                "keeps its own: call trainer.sync() before changing it"
            )
        return True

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

    @torch.inference_mode(False)
    def write_back(self, engine: Engine, update: Update) -> None:
        options, self._marks = None if self.find_change() else self._options, None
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
        self.is_stale = False
        if options:
            options.accept()
        self.mark(update)

    def find_idle(self, update: Update) -> list[str]:
        """The parameters that do not train now, but have state, which is in no checkpoint."""
        idle = {
            owner_of(path)
            for held in update.optimizers
            for path, leaf in held.tree.leaves().items()
            if is_in_state(path) and torch.is_tensor(leaf)
        }
        return sorted({*filter(None, idle), *self.lacking} - update.weights)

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
    begun = {owner_of(path) for path in held.created if held.tree.get(path) is not None}
    begun |= {owner_of(path) for path, x in held.statics.items() if held.tree.get(path) == x}
    for name, cell in held.cells.items():
        if cell.path[-1] == STARTED:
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
    if not cell.owner and torch.is_tensor(old := held.tree.get(cell.path)) and not old.is_meta:
        return value.to(old.device, old.dtype if old.itemsize == 2 else None)
    if not cell.owner or cell.path[-1] == "step":
        return value
    owner = held.tree.tensors[cell.owner]
    is_rounded = owner.itemsize == 2 and value.dtype == torch.float32
    is_rounded &= value.dim() > 0 or owner.dim() == 0
    return value.to("cpu" if owner.is_meta else owner.device, owner.dtype if is_rounded else None)
