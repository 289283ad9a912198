"""Remembers the Python objects that a model can reach, to see what a run changes and to undo it."""

import collections
import functools
import itertools
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy
import torch
from torch._subclasses.fake_tensor import FakeTensor

from .chance import global_generators, state_getter
from .source import is_installed

# A longer list is data, whose elements are not looked into.
_MOST_ELEMENTS = 10_000
_ATOMS = (int, float, complex, str, bytes, type(None), types.ModuleType)
_MODULE_STORES = ("_parameters", "_buffers", "_modules")
_MISSING = object()


class _Variable:
    """A closure's variable or a class's attribute, as a dictionary with one key."""

    def __init__(self, owner: Any, attribute: str) -> None:
        self._owner, self._attribute = owner, attribute

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return getattr(self._owner, self._attribute, default)
        except ValueError:
            return default

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self._owner, self._attribute, value)

    def __delitem__(self, key: str) -> None:
        delattr(self._owner, self._attribute)


class Change(NamedTuple):
    name: str
    store: Any
    # The key is None if the store is a list, set or deque.
    key: Any
    old: Any
    new: Any


class Snapshot:
    def __init__(self, roots: Mapping[str, Any], packages: Iterable[str] = ()) -> None:
        """Each object's name is its path from one of the `roots`."""
        # By id, a name for each tensor.
        self.tensors: dict[int, tuple[str, torch.Tensor]] = {}
        self._dictionaries: list[tuple[str, Any, dict[Any, Any]]] = []
        self._variables: list[tuple[str, Any, Any]] = []
        self._collections: list[tuple[str, Any, list[Any]]] = []
        self._arrays: list[tuple[str, Any, Any]] = []
        self._generators: dict[str, tuple[Callable[[], bytes], bytes]] = {}
        self._counts: list[tuple[str, Any, str]] = []
        # Objects are searched if they come from these packages, which include the modules' own.
        self._packages = {"types", "argparse", *packages}
        self._seen: dict[int, Any] = {}
        pending = collections.deque([*global_generators().items(), *roots.items()])
        while pending:
            name, x = pending.popleft()
            if id(x) not in self._seen:
                self._seen[id(x)] = x
                pending += (
                    part for part in self._visit(name, x) if not isinstance(part[1], _ATOMS)
                )

    def changes(self) -> Iterator[Change]:
        for name, store, old in self._dictionaries:
            new = _items(store)
            for key in old | new:
                before, after = old.get(key, _MISSING), new.get(key, _MISSING)
                if before is not after:
                    yield Change(_joined(name, key), store, key, before, after)
        for name, store, before in self._variables:
            if (after := store.get(name, _MISSING)) is not before:
                yield Change(name, store, name, before, after)
        for name, store, elements in self._collections:
            if not _is_same(store, elements):
                yield Change(name, store, None, elements, list(store))

    def holders(self, x: Any) -> list[tuple[Any, Any]]:
        """The dictionaries and variables that hold `x`, with its key."""
        found = [(store, name) for name, store, value in self._variables if value is x]
        for _, store, items in self._dictionaries:
            found += [(store, key) for key, value in items.items() if value is x]
        return found

    def arrays_changed(self) -> dict[str, Callable[[], bytes]]:
        """Returns a reader for each array that has changed, by name."""
        return {name: x.tobytes for name, x, old in self._arrays if x.tobytes() != old.tobytes()}

    def generators_used(self) -> dict[str, Callable[[], bytes]]:
        """Returns a reader for the state of each generator that has drawn, by name."""
        return {name: read for name, (read, old) in self._generators.items() if read() != old}

    def counted(self) -> list[str]:
        """The names of the `itertools.count` objects that have advanced."""
        return [name for name, count, old in self._counts if repr(count) != old]

    def restore(self) -> None:
        for _, store, key, old, _ in list(self.changes()):
            if key is None:
                store.clear()
                store.update(old) if isinstance(store, set) else store.extend(old)
            elif old is _MISSING:
                del store[key]
            else:
                store[key] = old
        # A key that was taken out and put back has moved to the end.
        for _, store, old in self._dictionaries:
            if list(_items(store)) != list(old):
                store.clear()
                store.update(old)
        for _, array, old in self._arrays:
            if array.tobytes() != old.tobytes():
                array[...] = old

    def _visit(self, name: str, x: Any) -> Iterator[tuple[str, Any]]:
        if get := state_getter(x):
            self._generators[name] = lambda: pickle.dumps(get()), pickle.dumps(get())
        elif isinstance(x, itertools.count):
            self._counts.append((name, x, repr(x)))
        elif isinstance(x, types.FunctionType):
            yield from self._visit_function(x)
        elif isinstance(x, type):
            yield from self._visit_class(x)
        elif isinstance(x, numpy.ndarray):
            if x.size <= _MOST_ELEMENTS and x.dtype != object:
                self._arrays.append((name, x, x.copy()))
        elif isinstance(x, types.MethodType | types.BuiltinMethodType):
            yield from ((name, x.__self__), (name, getattr(x, "__func__", None)))
        elif isinstance(x, functools.partial):
            yield from ((name, part) for part in (x.func, x.args, x.keywords))
        elif isinstance(x, dict):
            self._dictionaries.append((name, x, items := _items(x)))
            for key, item in items.items() if len(items) <= _MOST_ELEMENTS else ():
                yield name if key in _MODULE_STORES else _joined(name, key), item
        elif isinstance(x, tuple) or type(x) in (list, set, collections.deque):
            if not isinstance(x, tuple):
                self._collections.append((name, x, list(x)))
            if len(x) <= _MOST_ELEMENTS:
                yield from ((f"{name}[{number}]", item) for number, item in enumerate(x))
        elif isinstance(x, FakeTensor):
            self.tensors[id(x)] = name, x
        elif self._is_looked_into(x):
            if isinstance(x, torch.Tensor):
                self.tensors[id(x)] = name, x
                yield name, x._backward_hooks
            yield name, vars(x)
            yield from ((kind.__name__, kind) for kind in type(x).__mro__)

    def _is_looked_into(self, x: Any) -> bool:
        """Skips other libraries' objects, such as loggers, which other threads also change."""
        package = type(x).__module__.partition(".")[0]
        if isinstance(x, torch.nn.Module | torch.Tensor):
            self._packages.add(package)
        elif package not in self._packages and _is_a_librarys(type(x)):
            return False
        return type(getattr(x, "__dict__", None)) is dict

    def _visit_class(self, kind: type) -> Iterator[tuple[str, Any]]:
        for key, value in list(vars(kind).items()) if not _is_a_librarys(kind) else ():
            name = f"{kind.__name__}.{key}"
            if isinstance(value, int | float | torch.Tensor | None) and not key.startswith("__"):
                self._variables.append((name, _Variable(kind, key), value))
            yield name, getattr(value, "__func__", value)

    def _visit_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code, names = function.__code__, function.__globals__
        stores: list[tuple[str, Any]] = [
            (name, _Variable(cell, "cell_contents"))
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        if not is_installed(code.co_filename):
            stores += [(name, names) for name in code.co_names if name in names]
        for name, store in stores:
            self._variables.append((name, store, store.get(name, _MISSING)))
            yield name, store.get(name)
        formals = code.co_varnames[: code.co_argcount]
        yield from zip(formals[::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield from (function.__kwdefaults__ or {}).items()


def _items(store: dict[Any, Any]) -> dict[Any, Any]:
    """A copy of what is stored, past any methods of a subclass."""
    kind = collections.OrderedDict if isinstance(store, collections.OrderedDict) else dict
    return dict(kind.items(store))


def _is_a_librarys(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names or is_installed(file)


def _is_same(store: Any, elements: list[Any]) -> bool:
    return len(store) == len(elements) and all(a is b for a, b in zip(store, elements, strict=True))


def _joined(name: str, key: Any) -> str:
    if isinstance(key, torch.Tensor):
        return f"{name}[...]"
    return f"{name}.{key}" if name else str(key)
