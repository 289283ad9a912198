"""Turns a batch, as a tokenizer or a data loader gives it, into tensors for the runtime."""

import array
import ctypes
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ._native import dlpack
from .errors import Error, describe_type

# A tokenizer adds these keys about the text, and no model reads them.
_BOOKKEEPING = ("offset_mapping", "overflow_to_sample_mapping", "special_tokens_mask")
_TOKENIZER_INPUTS = ("attention_mask", "token_type_ids")
MAX_DIMENSIONS = 64


def to_tensors(
    batch: Mapping[str, Any], inputs: Collection[str] = (), sensitive: Collection[str] = ()
) -> dlpack.NamedTensors:
    """Converts a batch, without the keys that are not among `inputs` and have no effect.

    A key in `sensitive` always has an effect, whatever it holds.
    """
    if not isinstance(batch, Mapping):
        raise Error(f"the batch must map names to tensors, but is {describe_type(batch)}")
    tensors = {}
    for name, value in batch.items():
        subject = f"'{name}' in the batch"
        if inputs and name not in inputs and _is_inert(name, value, subject, name in sensitive):
            continue
        is_plain = isinstance(value, list | tuple | int | float)
        tensors[name] = _from_lists(value, subject) if is_plain else value
    return dlpack.NamedTensors(tensors, "the batch")


def _is_inert(name: str, value: Any, subject: str, is_sensitive: bool) -> bool:
    if value is None or name in _BOOKKEEPING:
        return True
    if (
        name == "attention_mask"
        and not is_sensitive
        and all(item == 1 for item in _flatten(value, subject)[0])
    ):
        return True
    if name in _TOKENIZER_INPUTS:
        # Even token types of 0 have an effect: GPT-2 adds an embedding for them.
        raise Error(
            f"the program has no input '{name}', which may change the result: put it in the "
            "example batch of from_torch, or take it out of this batch"
        )
    return False


def _check_depth(value: Any, subject: str) -> None:
    """Checks the first elements only, since `_flatten` stops where others nest deeper."""
    for _ in range(MAX_DIMENSIONS + 1):
        if not isinstance(value, list | tuple) or not value:
            return
        value = value[0]
    raise Error(f"{subject} is nested more deeply than the limit of {MAX_DIMENSIONS} levels")


def _flatten(value: Any, subject: str) -> tuple[list[Any], list[int]]:
    """The elements and the shape of nested lists, in which a tensor stands for its own lists."""
    _check_depth(value, subject)
    items, shape = [value], list[int]()
    while True:
        items = [item.tolist() if hasattr(item, "tolist") else item for item in items]
        lengths = {len(item) if isinstance(item, list | tuple) else -1 for item in items}
        if lengths <= {-1}:
            return items, shape
        if len(lengths) > 1:
            found = (
                "both lists and numbers"
                if -1 in lengths
                else f"lists of {min(lengths)} to {max(lengths)} elements"
            )
            raise Error(f"{subject} has {found} in dimension {len(shape)}; pad it to one length")
        shape.append(lengths.pop())
        items = [element for item in items for element in item]


def _is_pytorch_sample(item: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(item, torch.Tensor) and item.ndim > 0


def _from_lists(value: Any, subject: str) -> dlpack.Owned:
    if isinstance(value, list | tuple) and any(map(_is_pytorch_sample, value)):
        raise Error(
            f"{subject} is a list of tensors, which may be its rows or, from a DataLoader that "
            "collated lists, its columns; stack them"
        )
    items, shape = _flatten(value, subject)
    for item in items:
        if not isinstance(item, int | float):
            raise Error(f"{subject} holds {describe_type(item)}, not a number")
    is_real = any(isinstance(item, float) for item in items)
    try:
        elements: array.array[Any] = array.array("d" if is_real else "q", items)
    except OverflowError:
        raise Error(f"{subject} holds an integer that does not fit 64 bits") from None
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    tensor = dlpack.Tensor(
        data=elements.buffer_info()[0],
        device_type=dlpack.CPU,
        ndim=len(shape),
        dtype=dlpack.DataType(dlpack.FLOAT if is_real else dlpack.INTEGER, 64, 1),
        shape=sizes,
    )
    return dlpack.Owned(tensor, elements)


def describe(shapes: Mapping[str, Sequence[int]]) -> str:
    """For messages: "input_ids [8, 128], labels [8, 128]"."""
    return ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items()) or "no input"
