"""The model's own tensors, which a trainer starts from and writes back to."""

import json
import operator
from collections.abc import Collection, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import files
from ..engine import Engine
from ..errors import Error
from ..remote import MANIFEST
from ..weights import open_weights
from ..weights.lazy import list_names
from . import guards
from .programs import Programs
from .settings import version

_FORM = operator.attrgetter("_version", "shape", "dtype")


class Load(NamedTuple):
    """A checkpoint that is to be loaded once there is state."""

    folder: files.StrPath
    number: int
    is_partial: bool
    takes_weights_only: bool = False


class Host:
    def __init__(self, programs: Programs, weights: Any, init: Any, seed: int) -> None:
        self._programs = programs
        self.tensors = programs.tensors()
        # The names of the tensors whose values are in the trainer or its checkpoint only.
        self.stale: set[str] = set()
        self.guard = guards.Guard()
        self.pending: Load | None = None
        # The names of the tensors that were written after that load.
        self.overrides: set[str] = set()
        # The values of the tensors on the meta device.
        self._source: Mapping[str, torch.Tensor] = {}
        if isinstance(weights, str | PathLike) and (found := _find_checkpoint(Path(weights))):
            self._take_checkpoint(found)
        elif weights is not None or init is not None or self.has_meta_tensors:
            with guards.lifted():
                self._source = open_weights(programs.model, weights, init, seed)
            for name, tensor in self.tensors.items() if weights is not None else ():
                if not tensor.is_meta and name in self._source:
                    tensor.detach().copy_(self._source[name])
        # A tensor has no mark while it is being written back.
        self._marks = {name: _mark(tensor) for name, tensor in self.tensors.items()}
        self._forms = self._find_forms(self.tensors)
        self._watch()

    def _watch(self) -> None:
        self.guard.watch(self.tensors.values(), (self.tensors[name] for name in self.stale))

    def outdate(self, names: Collection[str]) -> None:
        if not self.stale.issuperset(names):
            self.stale.update(names)
            self._watch()

    def release(self) -> None:
        """After a failure, the tensors that are behind go on refusing their use."""
        behind = [self.tensors[name] for name in self.behind()]
        self.guard.watch(behind, behind)

    def _take_checkpoint(self, checkpoint: Path) -> None:
        try:
            stored = {
                x
                for each in json.loads(files.read(checkpoint / MANIFEST))["tensors"]
                for x in each["names"]
            }
        except (ValueError, KeyError, TypeError):
            raise Error(f"the checkpoint '{checkpoint}' has a damaged {MANIFEST}") from None
        if missing := [name for name in self.tensors if name not in stored]:
            raise Error(f"the checkpoint '{checkpoint}' lacks {list_names(missing, 1)}")
        self.pending = Load(checkpoint.parent, int(checkpoint.name), True, takes_weights_only=True)
        self.stale = set(self.tensors)

    @property
    def has_meta_tensors(self) -> bool:
        return any(tensor.is_meta for tensor in self.tensors.values())

    @staticmethod
    def _find_forms(tensors: Mapping[str, torch.Tensor]) -> object:
        return {name: (id(x), x.shape, x.dtype) for name, x in tensors.items()}

    def is_current(self) -> bool:
        """Whether the model still consists of the same tensors."""
        return self._forms == self._find_forms(self._programs.tensors())

    def rescan(self) -> None:
        old, self.tensors = self.tensors, self._programs.tensors()
        self.stale &= self.tensors.keys()
        if self.pending:
            self.stale |= self.tensors.keys() - old.keys()
        self._marks = {name: _mark(tensor) for name, tensor in self.tensors.items()}
        self._forms = self._find_forms(self.tensors)
        self._watch()

    def _value(self, name: str) -> torch.Tensor:
        if not self.tensors[name].is_meta:
            return self.tensors[name]
        if name not in self._source:
            raise Error(f"'{name}' is on the meta device, and the weights do not hold it")
        return self._source[name]

    def upload(self, engine: Engine, names: Iterable[str]) -> None:
        chosen, is_for_gpu = list(names), engine.strategy["target"] == "cuda"
        with guards.lifted():
            engine.fill(chosen, lambda x: self._value(x) if is_for_gpu else self._value(x).cpu())
            self._marks |= {name: _mark(self.tensors[name]) for name in chosen}

    def edited(self) -> list[str]:
        """The tensors that were written since the trainer last read or wrote them."""
        with torch._C.DisableTorchFunctionSubclass():
            marks = _mark_all(list(map(self.tensors.__getitem__, self._marks)))
        if marks == list(self._marks.values()):
            return []
        names = [x for x, mark in zip(self._marks, marks, strict=True) if self._marks[x] != mark]
        if lost := self.stale.intersection(names):
            for name in lost:
                del self._marks[name]
            raise Error(
                f"'{min(lost)}' was changed while the model held older weights than the trainer, "
                "which keeps its own: call trainer.sync() before changing it"
            )
        if self.pending:
            self.overrides.update(names)
        return names

    def behind(self) -> list[str]:
        """The tensors that `write_back` would change."""
        with torch._C.DisableTorchFunctionSubclass():
            return [
                name for name, x in self.tensors.items() if name in self.stale and not x.is_meta
            ]

    def write_back(self, engine: Engine) -> None:
        try:
            for name in self.behind():
                self._marks.pop(name, None)
                tensor, value = self.tensors[name], engine.fetch(name)
                with (
                    torch._C.DisableTorchFunctionSubclass(),
                    torch.inference_mode(tensor.is_inference()),
                ):
                    tensor.detach().copy_(value)
                    self._marks[name] = _mark(tensor)
                self.stale.discard(name)
        finally:
            self._watch()


def _mark(tensor: torch.Tensor) -> tuple[object, ...]:
    return (version(tensor), tensor.shape, tensor.dtype), tensor.data_ptr()


def _mark_all(tensors: list[torch.Tensor]) -> list[tuple[object, ...]]:
    """`_mark` of each, without a Python call for each."""
    try:
        return list(zip(map(_FORM, tensors), map(torch.Tensor.data_ptr, tensors), strict=True))
    except RuntimeError:
        # An inference tensor has no version.
        return list(map(_mark, tensors))


def _find_checkpoint(path: Path) -> Path | None:
    """A numbered checkpoint, or the newest in a folder."""
    if not path.is_dir():
        return None
    found = [
        x
        for x in (path.resolve(), *path.iterdir())
        if x.name.isdecimal() and (x / MANIFEST).is_file()
    ]
    return max(found, key=lambda x: int(x.name), default=None)
