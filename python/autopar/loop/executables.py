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
from . import guards
from .progress import Progress
from .session import Session
from .surroundings import Surroundings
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
        self._surroundings: Surroundings | None = None
        self._changes = collections.Counter[str]()
        self._warned: set[str] = set()

    def follow_changes(self, kind: str) -> bool:
        """Drops the executables that no longer hold, and returns whether there were any."""
        had_choices = any(self._choices.values())
        self._follow_model()
        if kind == "step":
            self._follow_optimizers()
        return had_choices and not self._choices

    def drop_choices(self) -> None:
        self._choices.clear()

    def find(self, request: Request) -> list[Choice]:
        """Those that take the batch's shapes. They differ in what they assume of its values."""
        if self._engine is not self._session.engine:
            self._forget()
        return list(self._listed(request))

    def add(self, request: Request, example: Mapping[str, torch.Tensor]) -> Choice:
        with Progress() as progress:
            shown = {name: shape for name, shape in request.shapes.items() if shape}
            progress.say(f"importing the model for {batches.describe(shown or request.shapes)}")
            choice = self._make(request.kind, example, request.outputs, progress)
        self._settings, self._modes = self._session.programs.settings()
        self._surroundings = self._session.programs.surroundings()
        for kind in {request.kind, "evaluate"}:
            self._listed(request._replace(kind=kind)).insert(0, choice)
        return choice

    def note_shapes(self, shapes: Shapes) -> None:
        if shapes not in self.shapes:
            self.shapes.append(shapes)
            if len(self.shapes) == _MANY_SHAPES:
                _warn(
                    f"the trainer has compiled for {_MANY_SHAPES} shapes of batch: pass "
                    "pad={input: value} to parallelize, for every input whose shape varies"
                )

    def _listed(self, request: Request) -> list[Choice]:
        kind, shapes, dtypes, outputs = request
        inputs = frozenset((name, shape, dtypes[name]) for name, shape in shapes.items())
        key = kind, inputs, frozenset(outputs), self._modes if kind != "evaluate" else None
        return self._choices.setdefault(key, [])

    def _forget(self) -> None:
        self._engine = self._session.engine
        self._choices.clear()
        self._indices.clear()

    def _follow_model(self) -> None:
        settings, self._modes = self._session.programs.settings()
        old, self._settings = self._settings, settings
        if not self._surroundings or not any(self._choices.values()):
            return
        name = self._surroundings.find_change()
        if settings is not old and settings != old:
            changed = min(x for x in settings.keys() | old.keys() if settings.get(x) != old.get(x))
            name = ".".join(filter(None, changed))
        if name is not None:
            self._count(
                f"the model is imported again each time that '{name}' changes: make it a buffer "
                "and change that in place, or pass it in the batch"
            )
            self._choices.clear()

    def _count(self, warning: str) -> None:
        self._changes[warning] += 1
        if self._changes[warning] == _MANY_CHANGES:
            _warn(warning)

    def _follow_optimizers(self) -> None:
        session, optimizers = self._session, self._session.optimizers
        is_edited = session.update and optimizers.has_edits(session.update)
        if guard := optimizers.find_broken_guard():
            reason = (
                f"{guard.location}: the optimizer needs the value of a setting, and each change "
                "compiles the step again: give it to arithmetic and tensor ops only, without "
                "float() or `from math import`"
            )
            self._changes[reason] += 1
            if self._changes[reason] > _MOST_RETRACES:
                raise Error(reason)
        elif name := optimizers.find_change():
            self._count(
                f"the optimizer's step is traced again each time that '{name}' changes: keep a "
                "number that changes in its param_groups"
            )
        elif not is_edited:
            return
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
        session.follow_tensors()
        if kind != "step":
            try:
                return Choice(self._place(kind, imported, None, progress), Trimmer(imported.shapes))
            except Error:
                # Evaluation may need the state in a form that only a step's executable gives it.
                if kind == "gradients" or not session.update or "loss" not in imported.shapes:
                    raise
        tensors = session.host.tensors
        trained = [name for name, tensor in tensors.items() if id(tensor) in imported.trained]
        with guards.lifted():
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
            if update and session.optimizers.has_edits(session.update):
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
