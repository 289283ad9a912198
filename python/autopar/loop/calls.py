"""Takes a batch as the user gives it to an executable, and the outputs back."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch

from .. import local_batches
from ..engine import UPDATE_NOW, Engine
from ..errors import Error
from ..local_batches import Shapes
from ..prefetch import Loaded
from ..torch_import.arguments import example_batch
from ..torch_import.failures import IMPORT_AGAIN
from . import padding
from .executables import Choice, Executables, Request
from .padding_check import PaddingCheck
from .session import Session
from .trimming import trim

Batch = dict[str, torch.Tensor]


class Calls:
    def __init__(self, session: Session, padder: padding.Padder, *, is_local: bool) -> None:
        self._session, self._padder, self.executables = session, padder, Executables(session)
        self.is_local = is_local and session.strategies.processes > 1
        self._check = PaddingCheck(is_needed=not padder.is_checked)

    def run(
        self, kind: str, given: object, outputs: Sequence[str], *, ends: bool
    ) -> dict[str, Any]:
        """With `ends`, a step is the last of its gradient accumulation."""
        session, name = self._session, "evaluate" if kind == "evaluate" else "step"
        session.require_open()
        session.host.guard.take_over()
        loaded = given if isinstance(given, Loaded) else None
        batch, parts = self._gather(kind, name, given)
        position, dtypes = self.place()[0], {key: x.dtype for key, x in batch.items()}
        with session.preparing(name):
            shapes = self._padder.choose(parts, session.strategies.rows, trains=kind != "evaluate")
            request = Request(kind, local_batches.joined(shapes), dtypes, outputs)
            padded = self._pad(batch, shapes[position], loaded)

        def infer(bare: Shapes) -> Shapes:
            return session.programs.import_(_repeated(batch, bare), outputs).shapes

        def attempt(choice: Choice) -> dict[str, Any]:
            def find_loss(other: Sequence[Shapes]) -> float:
                if other == shapes:
                    return float(self._run("evaluate", choice, padded, {})["loss"])
                own = self._padder.pad(batch, other[position])
                wanted = Request("evaluate", local_batches.joined(other), dtypes, ())
                run = lambda x: self._run("evaluate", x, own, {})  # noqa: E731
                return float(self._try_each(wanted, own, run)["loss"])

            session.take_edits()
            if "loss" in choice.trimmer.outputs:
                engine = session.any_engine()
                self._check.run(parts, shapes, session.strategies.rows, find_loss, engine)
            wanted = choice.trimmer.find_shapes(parts, shapes, infer) if shapes != parts else {}
            arguments = self._begin_step(choice, ends) if kind == "step" else {}
            result = self._run(name, choice, padded, arguments, loaded)
            for output, shape in wanted.items():
                if shape and output in result:
                    result[output] = trim(result[output], shape, parts, shapes)
            return result

        result = self._try_each(request, padded, attempt)
        self.executables.note_shapes(request.shapes)
        return result

    def prefetch(self, loaded: Loaded, outputs: Sequence[str]) -> None:
        """Prepares a step as if nothing changed before it, and all parts were like this one."""
        engine = self._session.engine
        if not engine or not self._session.update:
            return
        loaded.inputs = batch = _as_tensors(loaded)
        # The padder learns from each batch, and an evaluation may yet come before this one.
        position, split = self.place()[0], self._session.strategies.rows
        parts = local_batches.guess_shapes(_shapes(batch), split, position)
        shapes = copy.deepcopy(self._padder).choose(parts, split, trains=True)
        loaded.padded = padded = self._padder.pad(batch, shapes[position])
        dtypes = {key: x.dtype for key, x in batch.items()}
        request = Request("step", local_batches.joined(shapes), dtypes, outputs)
        for choice in self.executables.find(request)[:1]:
            own = _on_target(engine, padded)
            loaded.prefetched = engine.prefetch(own, choice.index, is_local=self.is_local)

    def _pad(self, batch: Batch, shapes: Shapes, loaded: Loaded | None) -> Batch:
        if loaded is not None:
            if loaded.padded is not None and _shapes(loaded.padded) == shapes:
                return loaded.padded
            loaded.prefetched = None
        return self._padder.pad(batch, shapes)

    def _try_each(
        self, request: Request, batch: Batch, attempt: Callable[[Choice], dict[str, Any]]
    ) -> dict[str, Any]:
        for choice in self.executables.find(request):
            try:
                return attempt(choice)
            except Error as error:
                if not str(error).endswith(IMPORT_AGAIN):
                    raise
        return attempt(self.executables.add(request, self._example(batch, request.shapes)))

    def _begin_step(self, choice: Choice, ends: bool) -> dict[str, float]:
        """Returns the step's arguments."""
        session, update = self._session, choice.update
        assert update
        arguments = update.settings() | {UPDATE_NOW: float(ends)}
        # An interrupted step may still finish.
        session.host.outdate(update.weights | choice.written)
        session.optimizers.note_step()
        return arguments

    def _example(self, batch: Batch, whole: Shapes) -> Batch:
        """The global batch, as far as an import may read it: the values of its integers."""
        example = _repeated(batch, whole)
        if not self.is_local:
            return example
        engine, mesh = self._session.any_engine(), self._session.strategies.mesh
        names = [
            name
            for name, x in batch.items()
            if x.shape != whole[name] and not x.is_floating_point()
        ]
        gathered = engine.gather("importing the model", {x: batch[x].tolist() for x in names})
        parts = {local_batches.find_place(mesh, rank)[0]: x for rank, x in enumerate(gathered)}
        for name in names:
            rows = [row for position in sorted(parts) for row in parts[position][name]]
            example[name] = torch.tensor(rows, dtype=batch[name].dtype)
        return example

    def _run(
        self,
        name: str,
        choice: Choice,
        batch: Batch,
        arguments: dict[str, float],
        loaded: Loaded | None = None,
    ) -> dict[str, Any]:
        engine = self._session.any_engine()
        taken = {info.names[0] for info in engine.executables[choice.index].inputs}
        arguments = {key: value for key, value in arguments.items() if key in taken}
        batch = _on_target(engine, batch)
        return engine.run(
            name, batch, choice.index, arguments, is_local=self.is_local, loaded=loaded
        )

    def place(self) -> tuple[int, int]:
        """The position of this process's rows in the batch, and the number of positions."""
        if not self.is_local:
            return 0, 1
        rank = self._session.any_engine().calls.ranks[0]
        return local_batches.find_place(self._session.strategies.mesh, rank)

    def _gather(self, kind: str, name: str, given: object) -> tuple[Batch, list[Shapes]]:
        """Returns this process's part of the batch, and the shapes of all parts."""
        if not self.is_local:
            with self._session.preparing(name):
                batch = _as_tensors(given)
                self.executables.follow_changes(kind)
            return batch, [_shapes(batch)]
        own: Shapes | Error
        has_changed = False
        try:
            own = _shapes(batch := _as_tensors(given))
            has_changed = self.executables.follow_changes(kind)
        except Error as error:
            own = error
        engine, mesh = self._session.any_engine(), self._session.strategies.mesh
        parts, has_changed = local_batches.gather_shapes(engine, mesh, own, flag=has_changed)
        # An import gathers the example, so all processes import if one does.
        if has_changed:
            self.executables.drop_choices()
        return batch, parts


def _on_target(engine: Engine, batch: Batch) -> Batch:
    is_for_gpu = engine.strategy["target"] == "cuda"
    return batch if is_for_gpu else {key: tensor.cpu() for key, tensor in batch.items()}


def _as_tensors(given: object) -> Batch:
    if isinstance(given, Mapping):
        given = {
            name: torch.as_tensor(numpy.array(x)) if _is_array(x) else x
            for name, x in given.items()
            if x is not None
        }
    return example_batch(given)


def _is_array(value: object) -> bool:
    return isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biuf"


def _shapes(batch: Batch) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in batch.items()}


def _repeated(batch: Batch, shapes: Shapes) -> Batch:
    """A batch of other shapes. Integers repeat their rows, and the rest has no values."""
    example = dict(batch)
    for name, tensor in batch.items():
        if tensor.shape != shapes[name]:
            is_known = (
                not tensor.is_floating_point()
                and tensor.shape[1:] == shapes[name][1:]
                and len(tensor)
            )
            example[name] = (
                tensor[torch.arange(shapes[name][0]) % len(tensor)]
                if is_known
                else torch.empty(shapes[name], dtype=tensor.dtype, device="meta")
            )
    return example
