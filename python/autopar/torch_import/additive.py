"""Recognizes a function that only adds something to each attention score, or hides it."""

import math
from typing import Any

import torch

from .tape import Call, Marker, Ref, ancestry

aten = torch.ops.aten

# What vmap does to a tensor on its way into and out of a function.
_VIEWS = {aten.view, aten._unsafe_view, aten.permute, aten.expand, aten.unsqueeze, aten.alias}


def _packet(call: Call) -> Any:
    return getattr(call.op, "overloadpacket", call.op)


def _type(value: Ref) -> torch.dtype | None:
    return value.geometry.dtype if value.geometry else None


def only_adds(result: Ref, scores: Ref) -> bool:
    """Whether each element of `result` is its score plus something else, or minus infinity.

    The function must have run under vmap, so that no element has seen another's score.
    """
    # For each call that depends on the scores, whether its result has that form.
    forms = {scores.call: True}
    for call in ancestry([result], lambda call: call.time <= scores.call.time):
        if operands := [forms[x.call] for x in call.operands if x.call in forms]:
            own = [isinstance(x, Ref) and x.call in forms for x in call.args]
            has_type = _type(call.results[0]) == _type(scores)
            forms[call] = all(operands) and has_type and _keeps_form(call, own)
    return forms.get(result.call, False)


def _keeps_form(call: Call, own: list[bool]) -> bool:
    """`own` says which arguments depend on the scores."""
    packet = _packet(call)
    if packet is Marker.STOP:
        return not torch.is_grad_enabled()
    if packet in (aten.add, aten.sub):
        is_plain = packet is aten.add and call.kwargs.get("alpha", 1) == 1 and len(own) == 2
        return not own[1] or (is_plain and not own[0])
    if packet in (aten.where, aten.masked_fill):
        values = (1, 2) if packet is aten.where else (0, 2)
        return all(own[n] or _is_minus_infinity(call.args[n]) for n in values)
    return packet in _VIEWS or packet in (aten.clone, Marker.UPCAST)


def _is_minus_infinity(x: Any) -> bool:
    while isinstance(x, Ref) and _packet(x.call) in (*_VIEWS, aten._to_copy, aten.scalar_tensor):
        x = x.call.args[0]
    return isinstance(x, float) and x == -math.inf
