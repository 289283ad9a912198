"""Gives values to a meta model's non-persistent buffers, which no file holds."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from .initial import InitialValues, real_tensors
from .initializers import Init
from .lazy import Lazy
from .modules import require_module, slots_of, state_of


def open_buffers(model: nn.Module, init: Init | None, seed: int) -> dict[int, Lazy | str]:
    """By id, each non-persistent buffer on the meta device, or the reason why it has no value."""
    saved = {id(tensor) for tensor in (*state_of(model).values(), *model.parameters())}
    buffers = [x for x in model.buffers() if x.is_meta and id(x) not in saved]
    if not buffers:
        return {}
    values, given = InitialValues(model, init, seed), real_tensors(model)
    return {
        id(buffer): "it is computed from weights that are on the meta device"
        if any(x.is_meta and id(x) in saved for x in values.related(buffer))
        else values.open(buffer, given)
        for buffer in buffers
    }


@contextlib.contextmanager
def computed_buffers(
    model: nn.Module, init: Init | None = None, seed: int = 0
) -> Iterator[dict[str, str]]:
    """Within the block, the non-persistent buffers are real tensors with their initial values.

    Those that cannot be computed stay on the meta device, as the model may never read them. The
    block gets their names, each with the reason.
    """
    require_module(model)
    opened = open_buffers(model, init, seed)
    values = {key: each.make() for key, each in opened.items() if isinstance(each, Lazy)}
    left: dict[str, str] = {}
    replaced: list[tuple[dict[str, torch.Tensor], str, torch.Tensor]] = []
    try:
        for name, store, key in slots_of(model):
            own = store[key]
            if id(own) in values:
                replaced.append((store, key, own))
                store[key] = values[id(own)]
            elif id(own) in opened:
                left[name] = str(opened[id(own)])
        yield left
    finally:
        for store, key, own in replaced:
            store[key] = own
