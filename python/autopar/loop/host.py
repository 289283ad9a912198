"""The model's own tensors, which a trainer starts from and writes back to."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import files
from ..engine import Engine
from ..errors import Error
from ..remote import MANIFEST
from ..weights import open_weights
from .programs import Programs, version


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
        self.pending: Load | None = None
        # The values of the tensors on the meta device.
        self._source: Mapping[str, torch.Tensor] = {}
        if isinstance(weights, str | PathLike) and (found := _find_checkpoint(Path(weights))):
            self._take_checkpoint(found)
        elif weights is not None or init is not None or self.has_meta_tensors:
            with programs.inside():
                self._source = open_weights(programs.model, weights, init, seed)
            for name, tensor in self.tensors.items() if weights is not None else ():
                if not tensor.is_meta and name in self._source:
                    tensor.detach().copy_(self._source[name])
        self._marks = {name: _mark(tensor) for name, tensor in self.tensors.items()}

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
            more = f" and {len(missing) - 1} more" if missing[1:] else ""
            raise Error(f"the checkpoint '{checkpoint}' lacks '{missing[0]}'{more}")
        self.pending = Load(checkpoint.parent, int(checkpoint.name), True, takes_weights_only=True)
        self.stale = set(self.tensors)

    @property
    def has_meta_tensors(self) -> bool:
        return any(tensor.is_meta for tensor in self.tensors.values())

    def is_current(self) -> bool:
        """Whether the model still consists of the same tensors."""
        now = self._programs.tensors()
        return now.keys() == self.tensors.keys() and all(
            x is self.tensors[name] and _mark(x)[2:] == self._marks[name][2:]
            for name, x in now.items()
        )

    def rescan(self) -> None:
        self.tensors = self._programs.tensors()
        self._marks = {name: _mark(tensor) for name, tensor in self.tensors.items()}

    def value(self, name: str) -> torch.Tensor:
        if not self.tensors[name].is_meta:
            return self.tensors[name]
        if name not in self._source:
            raise Error(f"'{name}' is on the meta device, and the weights do not hold it")
        with self._programs.inside():
            return self._source[name]

    def upload(self, engine: Engine, names: Iterable[str]) -> None:
        chosen, is_for_gpu = list(names), engine.strategy["target"] == "cuda"
        engine.fill(chosen, lambda name: self.value(name) if is_for_gpu else self.value(name).cpu())
        self._marks |= {name: _mark(self.tensors[name]) for name in chosen}

    def edited(self) -> list[str]:
        """The tensors that were written since the trainer last read or wrote them."""
        names = [name for name, x in self.tensors.items() if _mark(x) != self._marks[name]]
        if lost := self.stale.intersection(names):
            self._marks |= {name: _mark(self.tensors[name]) for name in lost}
            raise Error(
                f"'{min(lost)}' was changed while the model held older weights than the trainer, "
                "which keeps its own: call trainer.sync() before changing it"
            )
        return names

    def behind(self) -> list[str]:
        """The tensors that `write_back` would change."""
        return [name for name, x in self.tensors.items() if name in self.stale and not x.is_meta]

    def write_back(self, engine: Engine) -> None:
        for name in self.behind():
            with torch.inference_mode(self.tensors[name].is_inference()):
                self.tensors[name].detach().copy_(engine.fetch(name))
            self._marks[name] = _mark(self.tensors[name])
            self.stale.discard(name)


def _mark(tensor: torch.Tensor) -> tuple[object, ...]:
    return version(tensor), tensor.data_ptr(), tensor.shape, tensor.dtype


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
