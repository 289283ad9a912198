"""Takes the model and the example batch in the forms that people have them in."""

from collections.abc import Mapping
from typing import Any

import numpy
import torch

from ..errors import Error, describe_type

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def bare_model(model: object) -> torch.nn.Module:
    """The model inside any wrappers that only change how it runs."""
    if not isinstance(model, torch.nn.Module):
        raise Error(f"the model must be a torch.nn.Module, but is {describe_type(model)}")
    if isinstance(model, _PARALLEL):
        return bare_model(model.module)
    if isinstance(model, torch._dynamo.OptimizedModule):
        return bare_model(model._orig_mod)
    return model


def example_batch(batch: object) -> dict[str, torch.Tensor]:
    """Tensors with the shapes and types of the batch's, and the values of its integers."""
    if not isinstance(batch, Mapping):
        raise Error(f"the batch must map names to tensors, but is {describe_type(batch)}")
    for name in batch:
        if not isinstance(name, str) or not name:
            raise Error(f"the batch's keys name the model's arguments, but one is {name!r}")
    return {name: _example(name, value) for name, value in batch.items()}


def _example(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        dtype = getattr(torch, str(getattr(value.dtype, "name", "")), None)
        if not isinstance(dtype, torch.dtype):
            raise Error(f"'{name}' in the batch holds {value.dtype}, which is no type of number")
        if isinstance(value, numpy.ndarray) and value.dtype.kind in "bi":
            return torch.from_numpy(numpy.array(value, dtype=value.dtype.name, order="C"))
        return torch.empty(tuple(value.shape), dtype=dtype, device="meta")
    way_out = "to pass a fixed option, call the model in loss=lambda model, batch: ..."
    if isinstance(value, list):
        way_out = 'make it one with torch.tensor, or with a tokenizer\'s return_tensors="pt"'
    raise Error(f"'{name}' in the batch is {describe_type(value)}, not a tensor: {way_out}")


def usual_types(
    model: torch.nn.Module, batch: Mapping[str, torch.Tensor]
) -> dict[str, torch.dtype]:
    """Maps each input of an unusual type to int64, or to the float type of the first weight."""
    floats = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    real = next(floats, torch.get_default_dtype())
    return {
        name: real if tensor.is_floating_point() else torch.int64
        for name, tensor in batch.items()
        if tensor.dtype not in (real, torch.int64, torch.bool, torch.uint8)
    }
