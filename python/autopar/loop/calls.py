"""Takes a batch as the user gives it to an executable, and the outputs back."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch

from .. import batches, local_batches
from ..engine import UPDATE_NOW
from ..errors import Error
from ..local_batches import Shapes
from ..torch_import.arguments import example_batch
from . import padding
from .executables import Choice, Executables
from .session import Session
from .trimming import trim

Batch = dict[str, torch.Tensor]

# Padding may change a loss by this much of it, in 16 bits and otherwise.
_TOLERANCES = {True: 3e-2, False: 1e-3}


class Calls:
    def __init__(self, session: Session, padder: padding.Padder, *, is_local: bool) -> None:
        self._session, self._padder, self.executables = session, padder, Executables(session)
        self.is_local = is_local and session.strategies.processes > 1
        # The first batch that had no padding, with which padding is checked once.
        self._sample: tuple[Batch, Choice, object] | None = None
        self._is_checked = False

    def run(
        self, kind: str, given: object, outputs: Sequence[str], *, ends: bool
    ) -> dict[str, Any]:
        """With `ends`, a step is the last of its gradient accumulation."""
        session, name = self._session, "evaluate" if kind == "evaluate" else "step"
        session.require_open()
        batch, parts = self._gather(name, given)
        with session.preparing(name):
            shapes = self._padder.choose(parts, trains=kind != "evaluate")
            whole = local_batches.joined(shapes)
            padded = self._padder.pad(batch, shapes[self._position()])
        choice = self.executables.choose(kind, _example(padded, whole), outputs)
        session.take_edits()
        if self._padder.values and not self._is_checked:
            self._check_padding(choice, padded, shapes[self._position()], is_padded=shapes != parts)

        def infer(bare: Shapes) -> Shapes:
            return session.programs.import_(_example(batch, bare), outputs).shapes

        wanted = choice.trimmer.find_shapes(parts, shapes, infer) if shapes != parts else {}
        arguments: dict[str, float] = {}
        if kind == "step" and choice.update:
            arguments = choice.update.settings()
            arguments |= {UPDATE_NOW: 1.0} if ends and session.strategies.merged_steps > 1 else {}
            # An interrupted step may still finish.
            session.host.stale |= choice.update.weights | choice.written
            session.optimizers.note_step()
        result = self._run(name, choice, padded, arguments)
        for output, shape in wanted.items():
            if shape and output in result:
                result[output] = trim(result[output], shape, parts, shapes)
        return result

    def _run(
        self, name: str, choice: Choice, batch: Batch, arguments: dict[str, float]
    ) -> dict[str, Any]:
        engine = self._session.any_engine()
        taken = {info.names[0] for info in engine.executables[choice.index].inputs}
        arguments = {key: value for key, value in arguments.items() if key in taken}
        if engine.strategy["target"] != "cuda":
            batch = {key: tensor.cpu() for key, tensor in batch.items()}
        return engine.run(name, batch, choice.index, arguments, is_local=self.is_local)

    def _position(self) -> int:
        return self.place()[0]

    def place(self) -> tuple[int, int]:
        """The position of this process's rows in the batch, and the number of positions."""
        if not self.is_local:
            return 0, 1
        rank = self._session.any_engine().calls.ranks[0]
        return local_batches.find_place(self._session.strategies.mesh, rank)

    def _gather(self, name: str, given: object) -> tuple[Batch, list[Shapes]]:
        """Returns this process's part of the batch, and the shapes of all parts."""
        if not self.is_local:
            with self._session.preparing(name):
                batch = _as_tensors(given)
            return batch, [_shapes(batch)]
        own: Shapes | Error
        try:
            own = _shapes(batch := _as_tensors(given))
        except Error as error:
            own = error
        engine = self._session.any_engine()
        parts = local_batches.gather_shapes(engine, self._session.strategies.mesh, own)
        return batch, parts

    def _check_padding(
        self, choice: Choice, batch: Batch, shapes: Shapes, *, is_padded: bool
    ) -> None:
        """An earlier batch that needed no padding must give the same loss with it."""
        engine = self._session.any_engine()
        if not self._sample or self._sample[2] is not engine:
            is_fit = not is_padded and "loss" in choice.trimmer.outputs and not choice.fixed
            self._sample = (
                ({k: x.clone() for k, x in batch.items()}, choice, engine) if is_fit else None
            )
            return
        sample, exact, _ = self._sample
        own = _shapes(sample)
        fits = (
            own.keys() == shapes.keys()
            and own != shapes
            and "loss" in choice.trimmer.outputs
            and all(
                own[name] == shape
                or (name in self._padder.values and all(map(int.__le__, own[name], shape)))
                for name, shape in shapes.items()
            )
        )
        if not fits:
            return
        wanted = self._run("evaluate", exact, sample, {})["loss"]
        got = self._run("evaluate", choice, self._padder.pad(sample, shapes), {})["loss"]
        is_narrow = "amp" in engine.strategy or any(
            x.dtype.endswith("float16") for x in engine.state.values()
        )
        if math.isfinite(wanted) and not math.isclose(
            got, wanted, rel_tol=_TOLERANCES[is_narrow], abs_tol=1e-6
        ):
            raise Error(
                f"pad changes the result: a batch of {batches.describe(own)} has the loss "
                f"{wanted:.6g}, but {got:.6g} when it is padded to {batches.describe(shapes)}. "
                "Choose values that the model ignores, such as 0 in attention_mask and -100 in labels"
            )
        self._sample, self._is_checked = None, True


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


def _example(batch: Batch, shapes: Shapes) -> Batch:
    """A batch of the global shapes. Where this process has a part only, that is repeated."""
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
