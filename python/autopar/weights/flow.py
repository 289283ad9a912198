"""Watches which tensors a piece of code reads and writes, while most are on the meta device."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# These ops do not read the tensor that they write.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_"),
    *("exponential_", "log_normal_", "cauchy_", "geometric_"),
}


class Flow(TorchDispatchMode):
    """Writes to a watched tensor are dropped if it is on the meta device or among `frozen`."""

    def __init__(self, watched: Mapping[str, torch.Tensor], frozen: Collection[str] = ()) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._names = {_storage(tensor): name for name, tensor in watched.items()}
        self._frozen = frozen
        # For each storage, the watched tensors and the random draws that its values come from.
        self._origins: dict[StorageWeakRef, set[Hashable]] = {
            storage: {name} for storage, name in self._names.items()
        }
        self.start_over()

    def start_over(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        # Those that were written in full before they were read.
        self.replaced: set[str] = set()

    def origins(self, tensor: torch.Tensor) -> set[Hashable]:
        return self._origins.get(_storage(tensor), set())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        targets, sources = _operands(func, args, kwargs)
        self.read.update(name for x in sources if (name := self._names.get(_storage(x))))
        origins: set[Hashable] = set().union(*map(self.origins, sources))
        if torch.Tag.nondeterministic_seeded in func.tags:
            origins.add(object())

        if targets and all(map(self._drops_writes, targets)):
            result = targets[0] if func._schema.returns else None
        else:
            if not targets and any(x.is_meta for x in sources):
                args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
            elif any(x.is_meta for x in sources) and not all(x.is_meta for x in targets):
                raise RuntimeError(f"{func} reads a tensor on the meta device")
            result = func(*args, **kwargs)

        for tensor in targets or _tensors(result):
            self._origins.setdefault(_storage(tensor), set()).update(origins)
        for tensor in targets:
            if name := self._names.get(_storage(tensor)):
                self.written.add(name)
                if name not in self.read and tensor.nbytes == tensor.untyped_storage().nbytes():
                    self.replaced.add(name)
        return result

    def _drops_writes(self, tensor: torch.Tensor) -> bool:
        name = self._names.get(_storage(tensor))
        return name is not None and (tensor.is_meta or name in self._frozen)


def connected(sets: Mapping[str, set[Hashable]]) -> list[list[str]]:
    """Groups the keys whose sets overlap, directly or through others. The order is kept."""
    parents: dict[str, str] = {key: key for key in sets}

    def root(key: str) -> str:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    first: dict[Hashable, str] = {}
    for key, members in sets.items():
        for member in members:
            parents[root(key)] = root(first.setdefault(member, key))
    groups: dict[str, list[str]] = {}
    for key in sets:
        groups.setdefault(root(key), []).append(key)
    return list(groups.values())


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def _operands(func: Any, args: Any, kwargs: Any) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The tensors that an op writes, and those whose values it reads."""
    name = func.overloadpacket.__name__
    if name.endswith("_like") or name.startswith("new_"):
        return [], []
    targets, sources = [], []
    for index, argument in enumerate(func._schema.arguments):
        tensors = _tensors(args[index] if index < len(args) else kwargs.get(argument.name))
        is_written = argument.alias_info is not None and argument.alias_info.is_write
        if is_written:
            targets += tensors
        if not (is_written and (argument.is_out or name in _OVERWRITING)):
            sources += tensors
    return targets, sources
