"""Makes, from the batch of each process, the calls whose gradient is that of DDP."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate.utils import broadcast, gather_object  # type: ignore[import-untyped]
from torch.nn import functional

from .objective import WEIGHT, Batch
from .probing import IGNORED, Freedoms


def gather(own: Any) -> list[Any]:
    """The value of each process."""
    return list(gather_object([own]))


def share_weights(model: torch.nn.Module, device: torch.device) -> None:
    """As under DDP, every process starts from the weights of the first."""
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().copy_(broadcast(tensor.detach().to(device).contiguous()))


def make_calls(parts: Sequence[Batch], freedoms: Freedoms, weight: float) -> list[Batch]:
    """DDP averages the processes' losses. One call does that if the loss allows it, and otherwise
    each part is a call of a gradient accumulation."""
    joined = _join(parts, freedoms) if len(parts) > 1 else None
    share = weight if joined and freedoms.reduction == "mean" else weight / len(parts)
    return [batch | {WEIGHT: torch.tensor(share)} for batch in ([joined] if joined else parts)]


def _join(parts: Sequence[Batch], freedoms: Freedoms) -> Batch | None:
    if not freedoms.reduction or any(part.keys() != parts[0].keys() for part in parts):
        return None
    if freedoms.reduction == "mean":
        labels = [part["labels"] for part in parts]
        if any(x.shape != labels[0].shape or (x == IGNORED).any() for x in labels):
            return None
    joined: dict[str, Any] = {}
    for name, first in parts[0].items():
        tensors = [part[name] for part in parts]
        if name in freedoms.pad:
            length, value = max(x.shape[1] for x in tensors), freedoms.pad[name]
            tensors = [functional.pad(x, (0, length - x.shape[1]), value=value) for x in tensors]
        if not first.dim():
            if any(not torch.equal(x, first) for x in tensors):
                return None
            joined[name] = first
        elif len({x.shape[1:] for x in tensors}) == 1:
            joined[name] = torch.cat(tensors)
        else:
            return None
    return joined
