"""Sees what the user changes in an optimizer between steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from ..torch_import.optimizers import Update
from ..torch_import.optimizers.cells import PLAIN, is_number
from ..torch_import.optimizers.recorder import find_hooks
from ..torch_import.optimizers.tree import Path, Tree, describe, is_in_state
from .surroundings import Surroundings

_BOOKKEEPING = {
    *("_opt_called", "_zero_grad_profile_name", "_warned_capturable_if_run_uncaptured"),
    *(f"_optimizer_{x}state_dict_{y}_hooks" for x in ("", "load_") for y in ("pre", "post")),
}


class Options:
    """All that a trace takes as given, beside the state and the values of the numbers."""

    def __init__(
        self, optimizers: Sequence[Optimizer], tensors: Mapping[str, torch.Tensor]
    ) -> None:
        """`optimizers` includes those that the user's wrap."""
        self._optimizers, self._names = optimizers, {id(x): name for name, x in tensors.items()}
        others = {
            describe(path[1:]): x
            for path, x in self._leaves()
            if not isinstance(x, (torch.Tensor, *PLAIN)) and not is_number(x)
        }
        steps = [vars(kind).get("step") for each in optimizers for kind in type(each).__mro__]
        self._surroundings = Surroundings(
            {**tensors, "step": steps, "optimizer": list(optimizers), **others},
            {name: x for name, x in others.items() if not callable(x)},
            set(map(id, [*optimizers, *tensors.values()])),
        )
        self.accept()

    def accept(self) -> None:
        self._forms, self._summary = self._find_forms(), self._find_forms(is_summary=True)

    def find_change(self) -> str | None:
        has_changed = self._find_forms(is_summary=True) != self._summary
        if has_changed and (forms := self._find_forms()) != self._forms:
            path = next(x for x in forms | self._forms if forms.get(x) != self._forms.get(x))
            return describe(path[1:])
        return self._surroundings.find_change()

    def _leaves(self, *, is_summary: bool = False) -> Iterator[tuple[Path, Any]]:
        for number, each in enumerate(self._optimizers):
            tree = Tree(each, {}, self._names)
            for path, leaf in tree.leaves(with_state=False, joins_parameters=is_summary).items():
                is_step = path[-1] == "step" and callable(leaf)
                if _BOOKKEEPING.isdisjoint(path) and not is_step:
                    yield (number, *path), leaf
            yield from (((number, "hooks", n), x) for n, x in enumerate(find_hooks(each)))

    def _find_forms(self, *, is_summary: bool = False) -> dict[Path, object]:
        """A summary shows the same changes in less time, but not their places."""

        def form(leaf: Any) -> object:
            if type(leaf) is list:
                return list(map(id, leaf))
            if id(leaf) in self._names:
                return id(leaf)
            if is_number(leaf) or isinstance(leaf, torch.Tensor):
                return "number"
            return (leaf,) if isinstance(leaf, PLAIN) else id(leaf)

        return {path: form(leaf) for path, leaf in self._leaves(is_summary=is_summary)}


class Marks:
    """The optimizers' state, as it was when the trainer last read or wrote it."""

    def __init__(self, update: Update) -> None:
        self._trees = [held.tree for held in update.optimizers]
        self._attributes = [
            (held.tree, cell.path)
            for held in update.optimizers
            for cell in held.cells.values()
            if not is_in_state(cell.path)
        ]
        leaves = [*self._in_attributes().values(), *self._in_state().values()]
        self.tensors = [x for x in leaves if isinstance(x, torch.Tensor) and not x.is_inference()]
        self._versions = [x._version for x in self.tensors]
        self._marks = _marked(self._in_attributes()), _marked(self._in_state())

    def hold(self, *, is_guarded: bool) -> bool:
        """While `optimizer.state` is guarded, nothing can have been put into it."""
        return (
            self._versions == [x._version for x in self.tensors]
            and self._marks[0] == _marked(self._in_attributes())
            and (is_guarded or self._marks[1] == _marked(self._in_state()))
        )

    def _in_attributes(self) -> dict[object, Any]:
        return {n: tree.get(path) for n, (tree, path) in enumerate(self._attributes)}

    def _in_state(self) -> dict[object, Any]:
        return {
            (number, path): leaf
            for number, tree in enumerate(self._trees)
            for path, leaf in tree.leaves().items()
            if is_in_state(path) and id(leaf) not in tree.names
        }


def _marked(leaves: Mapping[object, Any]) -> dict[object, object]:
    return {key: id(x) if isinstance(x, torch.Tensor) else repr(x) for key, x in leaves.items()}
