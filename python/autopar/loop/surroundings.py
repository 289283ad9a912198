"""Watches the Python values that traced code may have read, since a program has them as constants.

From some functions and objects, it follows closures, the globals that the user's code loads, and
the attributes that it names. An attribute that no such code names cannot matter, so a counter
beside the loss function does not count.
"""

import collections
import dis
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy
import torch
from torch import nn

from ..torch_import.source import is_installed

# Of a longer collection, only the length is watched.
_MOST_ELEMENTS = 1000
_PLAIN = (int, float, complex, str, bytes, type(None), numpy.generic)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
OF_EVERY_MODULE = frozenset(vars(nn.Module()))
# transformers notes these in a model's config.
_SET_BY_SAVING = ("architectures", "dtype", "transformers_version")
_PACKAGE = __name__.partition(".")[0]

# A reader gives each watched value under its name.
_Reader = Callable[[], Iterable[tuple[Hashable, Any]]]


class Surroundings:
    def __init__(
        self, roots: Mapping[str, Any], settings: Mapping[str, Any], known: Collection[int]
    ) -> None:
        """All attributes of the `settings` are watched. `known` has the ids of the tensors, modules
        and optimizers whose own contents are watched elsewhere."""
        self._known, self._names = known, {"forward", "__call__"}
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[str, Any]] = []
        self._readers: list[tuple[str, _Reader]] = []
        pending = [*roots.items(), *self._watch("", settings.items)]
        for name, x in settings.items():
            pending += self._watch_all(name, x)
        while pending:
            for name, x in pending:
                if not isinstance(x, _PLAIN) and id(x) not in self._seen:
                    self._seen[id(x)] = x
                    pending += self._visit(name, x)
            pending = [
                (name, x)
                for owner in self._objects
                for name, x in self._named(*owner)
                if not isinstance(x, _PLAIN) and id(x) not in self._seen
            ]
        # Most objects, such as a library's modules, have none of the named attributes. One quick
        # test of them all then saves their readers.
        self._bare: dict[frozenset[str], list[Any]] = collections.defaultdict(list)
        names, skipped = frozenset(self._names), set[int]()
        of_modules = names - OF_EVERY_MODULE
        for name, x in self._objects:
            if not self._is_known(x, torch.optim.Optimizer) and (
                not _is_a_librarys(type(x)) or self._attributes(x) or id(x) in self._known
            ):
                if not self._attributes(x):
                    self._bare[of_modules if isinstance(x, nn.Module) else names].append(x)
                    skipped.add(len(self._readers))
                self._readers.append((name, functools.partial(self._attributes, x)))
        self._all = [(name, reader, self._read(reader)) for name, reader in self._readers]
        self._not_bare = [x for number, x in enumerate(self._all) if number not in skipped]

    def find_change(self) -> str | None:
        """The name of a value that has changed."""
        are_bare = all(itertools.starmap(_lack_all, self._bare.items()))
        for name, reader, old in self._not_bare if are_bare else self._all:
            if (new := self._read(reader)) != old:
                key = next(x for x in old | new if old.get(x) != new.get(x))
                return ".".join(filter(None, [name, key if isinstance(key, str) else ""]))
        return None

    def _read(self, reader: _Reader) -> dict[Hashable, object]:
        return {key: self._mark(x) for key, x in reader()}

    def _mark(self, x: Any) -> object:
        if isinstance(x, _PLAIN):
            return (x,) if x == x else "nan"
        if isinstance(x, numpy.ndarray) and x.size <= _MOST_ELEMENTS:
            return x.tobytes()
        if isinstance(x, torch.Tensor) and id(x) not in self._known and not x.is_inference():
            return id(x), x._version
        # What was there at first is kept alive in `_seen`, so no other object gets its id.
        return id(x)

    def _is_known(self, x: Any, kind: type) -> bool:
        return id(x) in self._known and isinstance(x, kind)

    def _watch(self, name: str, reader: _Reader) -> list[tuple[str, Any]]:
        self._readers.append((name, reader))
        return [(_joined(name, key), x) for key, x in reader()]

    def _watch_all(self, name: str, x: Any) -> list[tuple[str, Any]]:
        def read() -> Iterator[tuple[str, Any]]:
            return (item for item in vars(x).items() if item[0] not in _SET_BY_SAVING)

        return self._watch(name, read) if _has_attributes(x) else []

    def _visit(self, name: str, x: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(x, types.FunctionType):
            yield from self._visit_function(x)
        elif isinstance(x, types.MethodType):
            yield from (("self", x.__self__), (name, x.__func__))
        elif isinstance(x, functools.partial):
            yield from ((name, part) for part in (x.func, x.args, x.keywords))
        elif isinstance(x, property | staticmethod | classmethod):
            yield name, getattr(x, "fget", None) or getattr(x, "__func__", None)
        elif isinstance(x, dict) or type(x) in _COLLECTIONS:
            yield from self._watch(name, functools.partial(_elements, x))
        elif isinstance(x, type | types.ModuleType):
            if not _is_a_librarys(x):
                self._objects.append((x.__name__, x))
                yield from ((base.__name__, base) for base in getattr(x, "__mro__", ()))
        elif _has_attributes(x):
            self._objects.append((name, x))
            yield type(x).__name__, type(x)
            if isinstance(x, nn.Module):
                yield from self._visit_module(name, x)

    def _visit_module(self, name: str, module: nn.Module) -> Iterator[tuple[str, Any]]:
        yield from ((_joined(name, key), child) for key, child in module._modules.items())
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            yield from ((name, hook) for hook in hooks.values())
        if id(module) not in self._known:
            self._watch(name, lambda: [("training", module.training)])
        # A library's code, which is not searched, reads its settings from here.
        if (config := vars(module).get("config")) is not None and id(config) not in self._seen:
            self._seen[id(config)] = config
            yield from self._watch_all(_joined(name, "config"), config)
            yield from self._visit(_joined(name, "config"), config)

    def _visit_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_installed(code.co_filename):
            # It may be a decorator's wrapper around the user's code.
            yield from ((name, x) for name, x in _contents(cells) if callable(x))
            return
        loaded, attributes = _find_names(code)
        self._names |= attributes
        yield from self._watch("", lambda: _contents(cells))
        yield from self._watch("", lambda: ((name, scope.get(name)) for name in loaded))
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        yield from ((function.__name__, x) for x in defaults)

    def _attributes(self, x: Any) -> list[tuple[str, Any]]:
        own = vars(x)
        names = self._names & own.keys()
        if isinstance(x, nn.Module):
            names -= OF_EVERY_MODULE
        return [(name, own[name]) for name in sorted(names)]

    def _named(self, name: str, x: Any) -> Iterator[tuple[str, Any]]:
        if not self._is_known(x, torch.optim.Optimizer):
            yield from ((_joined(name, key), value) for key, value in self._attributes(x))


@functools.cache
def _find_names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that the code loads, and the attributes that it may."""
    loaded, attributes = set[str](), {x for x in code.co_consts if isinstance(x, str)}
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            attributes.add(instruction.argval)
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        loaded |= _find_names(inner)[0]
        attributes |= _find_names(inner)[1]
    return frozenset(loaded), frozenset(attributes)


def _lack_all(names: frozenset[str], objects: list[Any]) -> bool:
    keys = map(operator.methodcaller("keys"), map(vars, objects))
    return not any(map(operator.and_, keys, itertools.repeat(names)))


def _contents(cells: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    empty = types.CellType()
    # An empty cell raises when it is read, and is less than any other.
    return ((name, cell.cell_contents) for name, cell in cells.items() if cell > empty)


def _elements(x: Any) -> Iterable[tuple[Hashable, Any]]:
    if len(x) > _MOST_ELEMENTS:
        return [(0, len(x))]
    return dict.items(x) if isinstance(x, dict) else enumerate(x)


def _has_attributes(x: Any) -> bool:
    is_ours = type(x).__module__.partition(".")[0] == _PACKAGE and not torch.is_tensor(x)
    return not is_ours and type(getattr(x, "__dict__", None)) is dict


def _is_a_librarys(x: type | types.ModuleType) -> bool:
    module = sys.modules.get(x.__module__) if isinstance(x, type) else x
    name, file = getattr(module, "__name__", ""), vars(module or x).get("__file__")
    return name != "__main__" and (not file or is_installed(file))


def _joined(name: str, key: Hashable) -> str:
    return ".".join(filter(None, [name, key])) if isinstance(key, str) else name
