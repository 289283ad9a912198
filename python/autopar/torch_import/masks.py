"""Decides whether an `attention_mask` of ones, which tokenizers add unasked, changes the result.

`transformers` means no mask as a mask of ones, except where it derives one from another input, as
from the positions of packed documents. Of other code nothing is assumed.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .failures import Refusal
from .runs import Subject, trace_once
from .source import Location
from .tape import Call, Marker, Trace, ancestry

MASK = "attention_mask"


def would_matter(subject: Subject, unmasked: Trace) -> bool:
    """Whether adding a mask of ones to the batch could change the `unmasked` trace's result."""
    texts = [x for name, x in sorted(subject.batch.items(), key=_tokens_first) if x.dim() in (2, 3)]
    if (
        MASK in subject.batch
        or not texts
        or not (subject.loss or _takes_mask(subject.model.forward))
    ):
        return False
    mask = torch.empty(texts[0].shape[:2], dtype=torch.int64, device="meta")
    try:
        masked = trace_once(replace(subject, batch={**subject.batch, MASK: mask}))
    except (Exception, Refusal) as failure:
        # In PyTorch, such a batch would not have given another result, but an error.
        return not (isinstance(failure, TypeError) and MASK in str(failure))
    before, after = _steps(unmasked), _steps(masked)
    return any(
        (before | after)[op, place] or "transformers" not in Path(place.file).parts
        for op, place in before.keys() ^ after.keys()
    )


def _tokens_first(item: tuple[str, torch.Tensor]) -> bool:
    return item[0] != "input_ids"


def _takes_mask(forward: Callable[..., Any]) -> bool:
    formals = inspect.signature(forward).parameters.values()
    return any(x.name == MASK or x.kind == x.VAR_KEYWORD for x in formals)


def _steps(traced: Trace) -> dict[tuple[Any, Location], bool]:
    """Each op with its place, and whether it makes a condition of inputs other than the mask."""
    inputs: dict[Call, set[str]] = {}
    steps: dict[tuple[Any, Location], bool] = {}
    wanted = [*traced.outputs.values(), *(value for _, value in traced.writes)]
    for call in ancestry(wanted, lambda _: False):
        own = {call.args[0]} if call.op is Marker.INPUT else set()
        inputs[call] = own.union(*(inputs[operand.call] for operand in call.operands))
        if not isinstance(call.op, Marker):
            is_condition = any(x.geometry and x.geometry.dtype == torch.bool for x in call.results)
            is_derived = is_condition and bool(inputs[call]) and MASK not in inputs[call]
            key = call.op, call.origin.location
            steps[key] = steps.get(key, False) or is_derived
    return steps
