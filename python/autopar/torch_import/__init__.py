"""Imports a PyTorch model as MLIR text in the `ap` dialect.

`runs` traces the model to ATen ops, `graph` lowers each by its entry in `ops`, and `printer`
writes the ops that the outputs need. docs/architecture.md says how tracing works.
"""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..errors import Error, OutputWarning, describe_type
from . import masks
from .adapting import as_if_compiling
from .arguments import bare_model, example_batch, usual_types
from .failures import Refusal, explain
from .fake import FakeMode
from .globals import Globals
from .graph import lower
from .precision import Autocasts
from .printer import Entry, print_module
from .runs import LossFunction, Subject, Traces, trace
from .tape import Trace


@dataclass
class Imported:
    names: Globals
    entries: list[Entry]
    # By id, the parameters to which PyTorch gives a gradient, and the state that the model writes.
    trained: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    # The shape of each output.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The module's attributes.
    lists: dict[str, list[str]] = field(default_factory=dict)

    def text(self, optimizer: Entry | None = None, frozen: Collection[int] = ()) -> bytes:
        """The program in MLIR. By id, the `frozen` parameters do not train."""
        entries = [*self.entries, *filter(None, [optimizer])]
        raise_refusals(entries[len(self.entries) :], "the optimizer cannot be traced:")
        return print_module(self.names.declarations(self.trained, frozen), entries, self.lists)


def import_model(
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    loss: LossFunction | None,
    outputs: Sequence[str] = (),
    *,
    is_steady: bool = False,
) -> Imported:
    """With `is_steady`, dropout is off and other random ops are constants."""
    model, batch = bare_model(model), example_batch(batch)
    if loss is not None and not callable(loss):
        raise Error(f"loss must be a function of (model, batch), but is {describe_type(loss)}")
    # It refuses unfit weights and inputs before the model runs.
    Globals(model, batch)
    subject = Subject(model, batch, loss, FakeMode(), is_steady, outputs)
    return subject.fixed.explore(lambda: _import_in_any_types(subject))


def _import_in_any_types(subject: Subject) -> Imported:
    try:
        return _import_by_any_path(subject)
    except Error:
        # If the model refuses the batch as it is, the program converts it to the usual types.
        if not (types := usual_types(subject.model, subject.batch)):
            raise
    return _import_by_any_path(replace(subject, types=types))


def _import_by_any_path(subject: Subject) -> Imported:
    """Takes the path that the model has for compilers only if its eager one cannot be imported."""
    try:
        return _import_honestly_if_need_be(subject)
    except Error:
        with contextlib.suppress(Error), as_if_compiling():
            return _import_honestly_if_need_be(subject)
        raise


def _import_honestly_if_need_be(subject: Subject) -> Imported:
    """A model that computes something else under autocast must be told that it is off."""
    subject.autocasts = autocasts = Autocasts()
    while True:
        try:
            return _import(subject)
        except Error:
            if not autocasts.pretend_less():
                raise


def _import(subject: Subject) -> Imported:
    try:
        traces = trace(subject)
    except Error:
        raise
    except (Exception, Refusal) as failure:
        raise explain(failure, subject.paths) from failure
    try:
        return _lower(subject, traces, ())
    except Error:
        returned = traces.training[0].outputs | traces.evaluation[0].outputs
        metrics = [name for name in returned if name != "loss" and name not in subject.outputs]
        if not metrics or "loss" not in returned:
            raise
    # The model trains without the metrics that cannot be imported.
    imported = _lower(subject, traces, metrics)
    for name in list(metrics):
        try:
            imported = _lower(subject, traces, [other for other in metrics if other != name])
            metrics.remove(name)
        except Error as error:
            warnings.warn(f"the output '{name}' is left out: {error}", OutputWarning, stacklevel=1)
    return imported


def _lower(subject: Subject, given: Traces, left_out: Collection[str]) -> Imported:
    def reduced(traced: Trace) -> Trace:
        return replace(
            traced, outputs={k: x for k, x in traced.outputs.items() if k not in left_out}
        )

    training, evaluation = ((reduced(a), reduced(b)) for a, b in (given.training, given.evaluation))
    traces = Traces(training, evaluation, given.suspicion)
    names, entries = Globals(subject.model, subject.batch), []
    modes = {"train": traces.training, "evaluate": traces.evaluation}
    for name, (first, _) in modes.items():
        entries.append(lower(name, first, names, subject.fake_mode))
    raise_refusals(entries)
    for entry, (first, later) in zip(entries, modes.values(), strict=True):
        again = lower(entry.name, later, names, subject.fake_mode)
        raise_refusals([again])
        if (place := entry.first_difference(again)) or first.trained != later.trained:
            raise Error(f"{place or 'the model'}: {traces.suspicion}")
    # This cross-checks the tracer: autograd's graph and the recorded one were walked separately.
    if disputed := traces.training[0].reached() ^ traces.training[0].trained:
        raise Error(
            f"the model cannot be imported: PyTorch and the traced program disagree on whether "
            f"{names.symbol(disputed.pop())} gets a gradient"
        )
    sensitive = [masks.MASK] * masks.would_matter(subject, traces.training[0])
    lists = {"ap.sensitive_to": sensitive, "torch.fixed_inputs": sorted(subject.fixed.names)}
    shapes = {
        k: x.geometry.shape
        for k, x in (training[0].outputs | evaluation[0].outputs).items()
        if x.geometry
    }
    written = {id(own) for own, _ in training[0].writes}
    return Imported(names, entries, training[0].trained, written, shapes, lists)


def raise_refusals(entries: list[Entry], heading: str = "the model cannot be imported:") -> None:
    # The layers of a model share their source lines, so one line stands for all of them.
    places: dict[tuple[str, int, str], dict[str, None]] = {}
    messages: dict[tuple[str, int, str], str] = {}
    for entry in entries:
        for op in entry.live_ops():
            if op.refusal and op.location:
                key = op.location.file, op.location.line, op.refusal
                messages.setdefault(key, f"{op.location}: {op.refusal}")
                places.setdefault(key, {})[op.location.module] = None
    lines = []
    for key, message in messages.items():
        others = len(places[key]) - 1
        lines.append(message + (f" (also in {others} more modules)" if others else ""))
    if lines:
        raise Error("\n  ".join([heading, *lines]))
