"""Imports a PyTorch model as MLIR text in the `ap` dialect.

`runs` traces the model to ATen ops, `graph` lowers each by its entry in `ops`, and `printer`
writes the ops that the outputs need. docs/architecture.md says how tracing works.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ..errors import Error, describe_type
from . import masks
from .adapting import as_if_compiling
from .arguments import bare_model, example_batch, usual_types
from .failures import Refusal, explain
from .fake import FakeMode
from .globals import Globals
from .graph import lower
from .precision import Autocasts
from .printer import Entry, print_module
from .runs import LossFunction, Subject, trace


def import_model(
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    loss: LossFunction | None,
    *,
    is_steady: bool = False,
) -> bytes:
    """Returns MLIR text. With `is_steady`, dropout is off and other random ops are constants."""
    model, batch = bare_model(model), example_batch(batch)
    if loss is not None and not callable(loss):
        raise Error(f"loss must be a function of (model, batch), but is {describe_type(loss)}")
    # It refuses unfit weights and inputs before the model runs.
    Globals(model, batch)
    subject = Subject(model, batch, loss, FakeMode(), is_steady)
    return subject.fixed.explore(lambda: _import_in_any_types(subject))


def _import_in_any_types(subject: Subject) -> bytes:
    try:
        return _import_by_any_path(subject)
    except Error:
        # If the model refuses the batch as it is, the program converts it to the usual types.
        if not (types := usual_types(subject.model, subject.batch)):
            raise
    return _import_by_any_path(replace(subject, types=types))


def _import_by_any_path(subject: Subject) -> bytes:
    """Takes the path that the model has for compilers only if its eager one cannot be imported."""
    try:
        return _import_honestly_if_need_be(subject)
    except Error:
        with contextlib.suppress(Error), as_if_compiling():
            return _import_honestly_if_need_be(subject)
        raise


def _import_honestly_if_need_be(subject: Subject) -> bytes:
    """A model that computes something else under autocast must be told that it is off."""
    subject.autocasts = autocasts = Autocasts()
    while True:
        try:
            return _import(subject)
        except Error:
            if not autocasts.pretend_less():
                raise


def _import(subject: Subject) -> bytes:
    try:
        traces = trace(subject)
    except Error:
        raise
    except (Exception, Refusal) as failure:
        raise explain(failure, subject.paths) from failure
    names, entries = Globals(subject.model, subject.batch), []
    modes = {"train": traces.training, "evaluate": traces.evaluation}
    for name, (first, _) in modes.items():
        entries.append(lower(name, first, names, subject.fake_mode))
    _raise_refusals(entries)
    for entry, (first, later) in zip(entries, modes.values(), strict=True):
        again = lower(entry.name, later, names, subject.fake_mode)
        _raise_refusals([again])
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
    return print_module(names.declarations(traces.training[0].trained), entries, lists)


def _raise_refusals(entries: list[Entry]) -> None:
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
        raise Error("\n  ".join(["the model cannot be imported:", *lines]))
