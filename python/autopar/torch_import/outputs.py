"""Finds the loss and the named tensors in whatever a model returns."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch

from ..errors import Error, describe_type
from .numbers import Item


def named_outputs(
    result: Any, chosen: Collection[str], *, must_be_loss: bool
) -> dict[str, torch.Tensor]:
    """Beside a loss stand the other scalars and the `chosen` tensors. Without one, all do."""
    source = "the loss function" if must_be_loss else "the model"
    loss = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
    # A mapping from which tensors are asked for may be for inference alone.
    must_be_loss = must_be_loss and not (chosen and isinstance(result, Mapping))
    if loss is None:
        first = result[0] if type(result) in (tuple, list) and result else result
        if must_be_loss or _looks_like_loss(first):
            loss = first
    tensors = dict(_tensors(result, ""))
    if unknown := [name for name in chosen if name not in tensors and name != "loss"]:
        known = ", ".join(map(repr, tensors)) or "no tensor"
        raise Error(f"outputs: {source} returns no '{unknown[0]}', but {known}")
    if loss is not None or must_be_loss:
        others = {
            name: tensor
            for name, tensor in tensors.items()
            if name in chosen
            or (tensor.dim() == 0 and (tensor is not loss or "output" not in name))
        }
        checked = {"loss": _checked_loss(loss, source)}
        return checked | others | checked
    if not tensors:
        raise Error(f"{source} returned {describe_type(result)}, which holds no tensor")
    return {name: x for name, x in tensors.items() if not chosen or name in chosen or not x.dim()}


def _looks_like_loss(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor) and value.is_floating_point() and value.shape in [(), (1,)]
    )


def _checked_loss(loss: Any, source: str) -> torch.Tensor:
    if not isinstance(loss, torch.Tensor):
        raise Error(f"the loss that {source} returned is {describe_type(loss)}, not a tensor")
    if loss.numel() != 1:
        raise Error(
            f"the loss that {source} returned has shape {list(loss.shape)}, but a loss is a "
            "scalar: reduce it with mean() or sum()"
        )
    if not loss.is_floating_point():
        raise Error(f"the loss that {source} returned is {loss.dtype}, not floating-point")
    return loss.reshape(()) if loss.dim() else loss


def _tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Names tensors by their keys, fields and positions; skips the rest, such as caches."""
    if isinstance(value, torch.Tensor):
        yield name or "output", value
    elif isinstance(value, Item):
        yield name or "output", value.tensor
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors(item, f"{name}.{key}" if name else str(key))
    elif dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        yield from _tensors({field.name: getattr(value, field.name) for field in fields}, name)
    elif hasattr(value, "_asdict"):
        yield from _tensors(value._asdict(), name)
    elif isinstance(value, tuple | list):
        yield from _tensors(dict(enumerate(value)), name or "output")
