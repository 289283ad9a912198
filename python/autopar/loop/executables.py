"""Finds the executable for a call, or imports and compiles one."""

import collections
import hashlib
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .. import batches, cache
from ..compiler import Compiled
from ..errors import CompileWarning, Error, StrategyWarning
from ..local_batches import Shapes
from ..program import Program
from ..torch_import import Imported
from ..torch_import.optimizers import Update
from .progress import Progress
from .session import Session
from .trimming import Trimmer

_MANY_SHAPES, _MANY_CHANGES, _MOST_RETRACES = 8, 3, 8


@dataclass(eq=False)
class Choice:
    """One of the engine's executables."""

    index: int
    trimmer: Trimmer
    update: Update | None = None
    # The names of the tensors that the model itself writes in a step.
    written: frozenset[str] = frozenset()


class Request(NamedTuple):
    # "step", "evaluate" or "gradients".
    kind: str
    # Those of the global batch, after padding.
    shapes: Shapes
    dtypes: dict[str, torch.dtype]
    outputs: Sequence[str]


class Executables:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.shapes: list[Shapes] = []
        self._choices: dict[Hashable, list[Choice]] = {}
        # By the hash of its program and its kind, the index of each executable.
        self._indices: dict[tuple[bytes, str], int] = {}
        # The engine that these belong to, and what decides the form of its state.
        self._engine: object = None
        self._form: object = None
        self._settings: Mapping[tuple[str, str], Hashable] = {}
        self._modes: tuple[bool, ...] = ()
        self._changes = collections.Counter[str]()
        self._warned: set[str] = set()

    def find(self, request: Request) -> list[Choice]:
        """Those that take the batch's shapes. They differ in what they assume of its values."""
        self._modes = self._follow_model()
        if request.kind == "step":
            self._follow_optimizers()
        if self._engine is not self._session.engine:
            self._forget()
        return self._listed(request)

    def add(self, request: Request, example: Mapping[str, torch.Tensor]) -> Choice:
        with Progress() as progress:
            progress.say(f"importing the model for {batches.describe(request.shapes)}")
            choice = self._make(request.kind, example, request.outputs, progress)
        self._settings = self._session.programs.settings()[0]
        for kind in {request.kind, "evaluate"}:
            self._listed(request._replace(kind=kind)).insert(0, choice)
        if request.shapes not in self.shapes:
            self.shapes.append(request.shapes)
        return choice

    def _listed(self, request: Request) -> list[Choice]:
        kind, shapes, dtypes, outputs = request
        inputs = frozenset((name, shape, dtypes[name]) for name, shape in shapes.items())
        key = kind, inputs, frozenset(outputs), self._modes if kind != "evaluate" else None
        return self._choices.setdefault(key, [])

    def _forget(self) -> None:
        self._engine = self._session.engine
        self._choices.clear()
        self._indices.clear()

    def _follow_model(self) -> tuple[bool, ...]:
        """Drops the executables if an attribute has changed. Returns the modules' modes."""
        settings, modes = self._session.programs.settings()
        if settings != self._settings and any(self._choices.values()):
            keys = settings.keys() | self._settings.keys()
            changed = min(key for key in keys if settings.get(key) != self._settings.get(key))
            name = ".".join(filter(None, changed))
            self._changes[name] += 1
            if self._changes[name] == _MANY_CHANGES:
                _warn(
                    f"the model is imported again each time that '{name}' changes: make it a "
                    "buffer and change that in place, or pass it in the batch"
                )
            self._choices.clear()
        self._settings = settings
        return modes

    def _follow_optimizers(self) -> None:
        session, optimizers = self._session, self._session.optimizers
        is_edited = session.update and optimizers.is_edited(session.update)
        if session.update and is_edited and optimizers.is_stale:
            optimizers.mark(session.update)
            raise Error(
                "the optimizer's state was changed while it was older than the trainer's, which "
                "keeps its own: call trainer.sync() before changing it"
            )
        if reason := optimizers.find_change():
            self._changes[reason] += 1
            if self._changes[reason] > _MOST_RETRACES and "setting" in reason:
                raise Error(
                    f"{reason}, and each change compiles the step again: give it to arithmetic and "
                    "tensor ops only, without float() or `from math import`"
                )
        if reason or is_edited:
            optimizers.forget()
            self._choices.clear()

    def _make(
        self,
        kind: str,
        example: Mapping[str, torch.Tensor],
        outputs: Sequence[str],
        progress: Progress,
    ) -> Choice:
        session = self._session
        imported = session.programs.import_(example, outputs)
        if kind != "evaluate" and "loss" not in imported.shapes:
            raise Error(
                "the model returns no loss for this batch: give it its labels, or pass "
                "loss=lambda model, batch: ... to parallelize"
            )
        if not session.host.is_current():
            session.stop("the model's tensors have changed")
            session.optimizers.forget()
        if kind != "step":
            try:
                return Choice(self._place(kind, imported, None, progress), Trimmer(imported.shapes))
            except Error:
                # Evaluation may need the state in a form that only a step's executable gives it.
                if kind == "gradients" or not session.update or "loss" not in imported.shapes:
                    raise
        tensors = session.host.tensors
        trained = [name for name, tensor in tensors.items() if id(tensor) in imported.trained]
        update = session.optimizers.trace(tensors, trained)
        if not update.weights:
            raise Error("the loss depends on none of the optimizer's parameters")
        written = frozenset(name for name, x in tensors.items() if id(x) in imported.written)
        index = self._place("step", imported, update, progress)
        return Choice(index, Trimmer(imported.shapes), update, written)

    def _place(
        self, kind: str, imported: Imported, update: Update | None, progress: Progress
    ) -> int:
        """Adds the program to the engine, or starts an engine with it. Returns its index."""
        session, tensors = self._session, self._session.host.tensors
        updated = set(map(id, session.optimizers.parameters()))
        entry = update.entry(lambda x: imported.names.symbol(id(tensors[x]))) if update else None
        text = imported.text(entry, {id(x) for x in tensors.values()} - updated)
        program = Program(text, f"<{type(session.programs.model).__name__}>")
        key = hashlib.sha256(text).digest(), kind
        form = update and (update.cells(), update.weights, imported.trained & updated)

        engine = session.engine
        if engine and session.update and (not update or form == self._form):
            if key not in self._indices:
                keys = session.strategies.later(kind, engine.strategy)
                self._indices[key] = engine.add(self._compile(program, keys, progress))
            if update and session.optimizers.is_edited(session.update):
                session.optimizers.upload(engine, update)
            session.update = update or session.update
        else:
            compiled = self._compile(program, session.strategies.first(kind), progress)
            if self._add_to_reader(compiled, key, update):
                return self._indices[key]
            session.stop("other parameters train now, or the optimizer keeps other state")
            session.start(compiled, update)
            self._forget()
            self._form, self._indices[key] = form, 0
        if len(self._indices) == _MANY_SHAPES:
            _warn(
                f"the trainer has compiled {_MANY_SHAPES} programs, one for each shape of batch: "
                "pass pad={input: value} to parallelize, for every input whose shape varies"
            )
        return self._indices[key]

    def _add_to_reader(
        self, compiled: Compiled, key: tuple[bytes, str], update: Update | None
    ) -> bool:
        """Before the first step, an engine that does not suit a program is simply replaced."""
        if update or not (engine := self._session.engine):
            return False
        try:
            self._indices[key] = engine.add(compiled)
        except Error:
            return False
        return True

    def _compile(self, program: Program, keys: dict[str, Any], progress: Progress) -> Compiled:
        compiled = cache.compile_cached(program, keys, progress.compiling)
        report = compiled.report()
        progress.ready(report)
        for message in report.get("warnings", []):
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, StrategyWarning, stacklevel=7)
        return compiled


def _warn(message: str) -> None:
    warnings.warn(message, CompileWarning, stacklevel=7)
