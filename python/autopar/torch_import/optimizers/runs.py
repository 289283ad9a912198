"""Runs an optimizer's step once on fake tensors, and leaves the optimizer as it was."""

import contextlib
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch

from .. import dispatch
from ..failures import Refusal
from ..fake import FakeMode
from ..graph import Lowering
from ..memory import storage_of
from ..printer import Entry
from ..syntax import TensorType
from ..tape import Call, Ref
from ..value import Value, constant
from .cells import PLAIN, Cells, Restart, is_number, is_setting
from .functions import Functions
from .limits import require_own_memory, unchanged_outside
from .merging import Graph
from .places import Cell, Weight
from .recorder import StepRecorder, locate_in_step
from .scalars import Formula, Guard, Read, Scalar, Setting, as_tensor, with_scalar_functions
from .tree import Path, Tree, describe

# These keys of a group choose among PyTorch's ways to one result.
_IMPLEMENTATIONS = ("foreach", "fused", "capturable")


@dataclass
class Outcome:
    """What a step leaves."""

    tree: Tree
    cells: dict[Path, Cell]
    # The plain values that are neither state nor settings.
    statics: dict[Path, Any]
    # What has changed, in the order in which it was computed.
    values: dict[Weight | Cell, Value]
    # The conditions on tensors that it asked for, and their answers.
    conditions: list[Value]
    answers: list[bool]


class _Lowering(Lowering):
    """Leaves new zeros unfolded, so that a first step has the ops of the later ones."""

    def __init__(self, runs: "Runs", fake_mode: FakeMode) -> None:
        super().__init__(Entry(""), runs, fake_mode, None)
        self._zeros = runs.zeros

    def _lower(self, call: Call) -> None:
        super()._lower(call)
        results = self._results[call]
        if not any(x.depends for x in call.results) and getattr(results[0], "splat", None) == 0:
            self._zeros.add(results[0].text)
            results[0] = replace(results[0], splat=None)


class Runs:
    def __init__(self, *, calls_pytorchs: bool) -> None:
        """`calls_pytorchs` says that the class is, or derives from, one of `torch.optim`."""
        self.graph, self.cells = Graph(), Cells(counts_steps=calls_pytorchs)
        self.guards: dict[Formula, Guard] = {}
        # The texts of the constants that are zero.
        self.zeros: set[str] = set()
        self._implementations = _IMPLEMENTATIONS if calls_pytorchs else _IMPLEMENTATIONS[:1]
        self._fake_mode, self._recorder = FakeMode(), StepRecorder({}, (), (), (), True)

    def argument(self, formula: Formula) -> torch.Tensor:
        return self._recorder.get(formula, TensorType((), torch.float64))

    def guard(self, formula: Formula, value: Any) -> None:
        location = locate_in_step(traceback.walk_stack(sys._getframe()))
        self.guards.setdefault(formula, Guard(formula, value, location))

    def read_input(self, place: Any, result: TensorType) -> Value:
        if isinstance(place, Weight | Cell):
            stored = result._replace(dtype=place.stored) if isinstance(place, Cell) else result
            return self.graph.get(place, stored).to(result.dtype)
        return self.graph.get(place, TensorType((), torch.float64)).to(result.dtype)

    def read(self, name: str, tensor: torch.Tensor) -> Value:
        return constant(tensor)

    def run(
        self,
        tree: Tree,
        with_gradients: Collection[str],
        answers: Sequence[bool] = (),
        *,
        default: bool = True,
        watches: bool = False,
    ) -> Outcome:
        """With `watches`, it refuses a step that changes Python objects outside the tree."""
        ids = {id(x) for group in tree.get(("param_groups",)) for x in group["params"]}
        recorder = self._recorder = StepRecorder(tree.names, ids, with_gradients, answers, default)
        before: dict[Path, Any] = {}
        # The placeholders must outlive the run, since they are known by their ids.
        given: dict[Path, torch.Tensor] = {}
        numbers: dict[Path, Cell] = {}

        def prepare(path: Path, leaf: Any) -> Any:
            if path[-1] in self._implementations and "param_groups" in path:
                return False
            if cell := self.cells.find(tree, path, leaf):
                with dispatch.eagerly():
                    given[path] = torch.empty(cell.type.shape, dtype=cell.type.dtype, device="meta")
                recorder.places[id(given[path])] = cell, cell.type
                if cell.is_number:
                    numbers[path] = cell
                return given[path]
            before[path] = leaf
            if not is_setting(path, leaf) or id(leaf) in tree.names:
                return leaf
            if isinstance(leaf, torch.Tensor):
                recorder.places.setdefault(id(leaf), (Read(path), TensorType((), leaf.dtype)))
                return leaf
            value = leaf.item() if type(leaf) is numpy.ndarray else leaf
            return Setting(self, Read(path), leaf.value if type(leaf) is Setting else value)

        own = tree.mapped(prepare)
        for path in numbers:
            own.put(path, Scalar(given[path]))
        with own.installed(), unchanged_outside(own) if watches else contextlib.nullcontext():
            with self._recording():
                own.root.step()
                after = own.mapped(lambda _, leaf: leaf)
            with self._recording():
                cells, statics, written = self._collect(after, before, given)
                in_place = {path for path, x in given.items() if recorder.is_written(x)}
        require_own_memory(tree, given, in_place)
        conditions = recorder.conditions
        lowering = _Lowering(self, self._fake_mode)
        lowering.run([*written.values(), *conditions])
        stored = [
            lowering.value(x).to(place.stored) if isinstance(place, Cell) else lowering.value(x)
            for place, x in written.items()
        ]
        values = self.graph.adopt([*stored, *map(lowering.value, conditions)])
        changed = dict(zip(written, values, strict=False))
        return Outcome(after, cells, statics, changed, values[len(written) :], recorder.answers)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        recorder = self._recorder
        with (
            torch.inference_mode(False),
            torch._C._DisableAutocast(),
            torch.enable_grad(),
            self._fake_mode,
            dispatch.recording(recorder),
            with_scalar_functions(),
            Functions(recorder.stand_in, recorder.lacks_gradient),
        ):
            yield

    def _collect(
        self, after: Tree, before: dict[Path, Any], given: dict[Path, torch.Tensor]
    ) -> tuple[dict[Path, Cell], dict[Path, Any], dict[Weight | Cell, Ref]]:
        recorder = self._recorder
        cells, statics, tensors = {}, {}, dict[Weight | Cell, torch.Tensor]()
        promoted = False
        for path, leaf in after.leaves().items():
            old, is_written = before.get(path), recorder.is_written(leaf)
            with torch._C.DisableTorchFunction():
                cell = self.cells.find(after, path, leaf)
            if isinstance(old, torch.Tensor):
                has_changed = id(old) not in after.names and (leaf is not old or is_written)
            else:
                has_changed = is_number(old) and type(leaf) is not Setting and not cell
                has_changed = (has_changed and is_number(leaf) and leaf != old) or (
                    is_number(old) and cell is not None
                )
            if has_changed:
                self.cells.promote(after, path, old)
                promoted = True
            elif cell:
                cells[path] = cell
                held = leaf.tensor if type(leaf) is Scalar else leaf
                if held is not given.get(path) or is_written:
                    tensors[cell] = leaf if isinstance(leaf, torch.Tensor) else as_tensor(leaf)
            elif type(leaf) is not Setting and isinstance(leaf, PLAIN):
                statics[path] = leaf
        if promoted:
            raise Restart
        with torch._C.DisableTorchFunction():
            return cells, statics, self._writes(after, tensors)

    def _writes(
        self, after: Tree, tensors: dict[Weight | Cell, torch.Tensor]
    ) -> dict[Weight | Cell, Ref]:
        recorder = self._recorder
        weights = {}
        for key, (_, fake, first) in list(recorder.made.items()):
            if key in after.names:
                weights[storage_of(fake)] = after.names[key]
            if (value := recorder.use(fake)) is first or key in recorder.places:
                continue
            if key not in after.names:
                raise Refusal(
                    "the optimizer writes a tensor that is neither the model's nor its own: keep "
                    "it in optimizer.state",
                    value.call.origin.location,
                )
            tensors[Weight(after.names[key])] = fake
        values = {place: recorder.use(recorder.stand_in(x)) for place, x in tensors.items()}
        for place, tensor in tensors.items():
            owner = weights.get(storage_of(recorder.stand_in(tensor)))
            if owner and isinstance(place, Cell):
                raise Refusal(
                    f"the optimizer's {describe(place.path)} shares its memory with '{owner}': "
                    "give it a clone()",
                    values[place].call.origin.location,
                )
        return dict(sorted(values.items(), key=lambda item: item[1].call.time))
