"""What an optimizer holds, as a tree of containers that tracing copies and so never changes."""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

Path = tuple[Hashable, ...]

_DICTIONARIES = (dict, collections.defaultdict, collections.OrderedDict)
_SEQUENCES = (list, tuple)


@dataclass(frozen=True)
class Of:
    """A step of a path: the key that is the parameter of this name."""

    name: str


def owner_of(path: Path) -> str | None:
    return next((step.name for step in path if isinstance(step, Of)), None)


def is_in_state(path: Path) -> bool:
    return "state" in path[:-1] and "param_groups" not in path[: path.index("state")]


def describe(path: Path) -> str:
    """The path as Python would write it: `state[head.weight]['step']`."""
    steps = (step.name if isinstance(step, Of) else repr(step) for step in path[1:])
    return "".join([str(path[0]), *(f"[{step}]" for step in steps)])


class GuardedState(MutableMapping[Any, Any]):
    """Stands in for an optimizer's `state` while that is out of date. Any use calls `refresh`."""

    def __init__(self, own: Any, refresh: Callable[[], None]) -> None:
        self.own, self._refresh = own, refresh

    def _current(self) -> Any:
        self._refresh()
        return self.own

    def __getitem__(self, key: Any) -> Any:
        return self._current()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._current()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._current()[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._current()

    def __len__(self) -> int:
        return len(self._current())

    def __contains__(self, key: Any) -> bool:
        return key in self._current()

    def get(self, key: Any, default: Any = None) -> Any:
        return self._current().get(key, default)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._current().__reduce_ex__(protocol)


class Tree:
    """An optimizer's attributes, and those of the optimizers that it wraps."""

    def __init__(
        self,
        root: Optimizer,
        tensors: Mapping[str, torch.Tensor],
        names: Mapping[int, str],
        contents: dict[Optimizer, dict[str, Any]] | None = None,
    ) -> None:
        """`tensors` are the model's, which `names` names by id. Without `contents`, the tree is the
        optimizer as it is."""
        self.root, self.tensors, self.names = root, tensors, names
        self._contents = contents or {}
        # The ids of a copy's containers.
        self.containers: set[int] = set()

    def _container(self, node: Any) -> Any:
        """The dictionary or sequence behind a node, or None for a leaf."""
        if isinstance(node, Optimizer):
            return self._contents.get(node, vars(node))
        if type(node) is GuardedState:
            return node.own
        return node if type(node) in _DICTIONARIES or type(node) in _SEQUENCES else None

    def _step(self, key: Any) -> Hashable:
        return Of(self.names[id(key)]) if id(key) in self.names else key

    def _key(self, step: Hashable) -> Any:
        return self.tensors[step.name] if isinstance(step, Of) else step

    def leaves(self, *, with_state: bool = True, joins_parameters: bool = False) -> dict[Path, Any]:
        """A container that is reached twice has the first of its paths. With `joins_parameters`, a
        list of the model's tensors is one leaf."""
        found: dict[Path, Any] = {}
        seen: set[int] = set()

        def is_joined(items: Any) -> bool:
            return type(items) is list and self.names.keys() >= set(map(id, items))

        def visit(node: Any, path: Path) -> None:
            if (items := self._container(node)) is None or (joins_parameters and is_joined(items)):
                found[path] = node
            elif isinstance(items, tuple) or id(items) not in seen:
                seen.add(id(items))
                for key, item in items.items() if isinstance(items, dict) else enumerate(items):
                    if with_state or not (isinstance(node, Optimizer) and key == "state"):
                        visit(item, (*path, self._step(key)))

        visit(self.root, ())
        return found

    def mapped(self, change: Callable[[Path, Any], Any], *, with_state: bool = True) -> Tree:
        """A copy with each leaf changed. Containers that were shared stay so."""
        result = Tree(self.root, self.tensors, self.names)
        copies: dict[int, Any] = {}

        def visit(node: Any, path: Path) -> Any:
            if (items := self._container(node)) is None:
                return change(path, node)
            if isinstance(items, tuple):
                return tuple(visit(item, (*path, n)) for n, item in enumerate(items))
            if id(items) not in copies:
                new = copies[id(items)] = copy.copy(items)
                for key, item in items.items() if isinstance(items, dict) else enumerate(items):
                    if not with_state and isinstance(node, Optimizer) and key == "state":
                        empty = collections.defaultdict[Any, Any](dict)
                        new[key] = copies.setdefault(id(self._container(item)), empty)
                    else:
                        new[key] = visit(item, (*path, self._step(key)))
                if isinstance(node, Optimizer):
                    result._contents[node] = new
            return node if isinstance(node, Optimizer) else copies[id(items)]

        visit(self.root, ())
        result.containers = set(map(id, copies.values()))
        return result

    def optimizers(self) -> list[Optimizer]:
        """The root, and the optimizers that it wraps."""
        found, pending = [], [self.root]
        seen: set[int] = set()
        while pending:
            items = self._container(node := pending.pop())
            if items and id(items) not in seen:
                seen.add(id(items))
                if isinstance(node, Optimizer):
                    found.append(node)
                    items = {key: x for key, x in items.items() if key != "state"}
                pending += items.values() if isinstance(items, dict) else items
        return found

    def shallow(self) -> Tree:
        """A copy whose root's attributes can be replaced."""
        contents = self._contents | {self.root: dict(self._container(self.root))}
        return Tree(self.root, self.tensors, self.names, contents)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Makes a copy the optimizer's contents for a while."""
        own = {optimizer: vars(optimizer) for optimizer in self._contents}
        try:
            for optimizer, contents in self._contents.items():
                optimizer.__dict__ = contents
            yield
        finally:
            for optimizer, contents in own.items():
                optimizer.__dict__ = contents

    def get(self, path: Path) -> Any:
        """Returns None if there is no such leaf."""
        node: Any = self.root
        for step in path:
            items, key = self._container(node), self._key(step)
            if isinstance(items, dict):
                node = items.get(key)
            else:
                node = items[key] if items and isinstance(key, int) and key < len(items) else None
        return node

    def put(self, path: Path, value: Any, kinds: tuple[type, ...] = ()) -> None:
        """`kinds` has the type of each container on the way, for those that are missing."""

        def changed(node: Any, depth: int) -> Any:
            if depth == len(path):
                return value
            if self._container(node) is None:
                node = kinds[depth]()
            items, key = self._container(node), self._key(path[depth])
            if isinstance(items, dict):
                items[key] = changed(items.get(key), depth + 1)
                return node
            listed = items if isinstance(items, list) else list(items)
            listed += [None] * (key + 1 - len(listed))
            listed[key] = changed(listed[key], depth + 1)
            return listed if isinstance(items, list) else tuple(listed)

        changed(self.root, 0)

    def kinds(self, path: Path) -> tuple[type, ...]:
        return tuple(type(self.get(path[:depth])) for depth in range(len(path)))
