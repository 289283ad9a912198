"""Finds, for an op that writes its operands, the op that returns the same values instead."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverloadPacket

from .dispatch import Op


def by_name(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((formal.name for formal in op._schema.arguments), args, strict=False)) | kwargs


def with_defaults(op: Op, args: Sequence[Any]) -> list[Any]:
    """Adds the default arguments, which the dispatcher omits and the functional op may need."""
    rest = op._schema.arguments[len(args) :]
    return [*args, *(formal.default_value for formal in rest if not formal.kwarg_only)]


@functools.cache
def written_names(op: Op) -> list[str]:
    return [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


@functools.cache
def is_inplace_view(name: str) -> bool:
    """Whether the function or op of this name changes a tensor itself, and not its elements."""
    packet = getattr(torch.ops.aten, name.partition(".")[0], None)
    return isinstance(packet, OpOverloadPacket) and any(
        torch.Tag.inplace_view in getattr(packet, overload).tags for overload in packet.overloads()
    )


@functools.cache
def functional_variant(op: Op) -> Op | None:
    """Finds the op without writes. Its last results are the new values of what `op` writes."""
    wanted = [(x.name, str(x.type)) for x in op._schema.arguments if not x.is_out]
    for other in _relatives(op):
        own = [(x.name, str(x.type)) for x in other._schema.arguments]
        # A factory's `out` stands for its type and device.
        extra = {name for name, _ in own} - {name for name, _ in wanted}
        options = extra & {"dtype", "layout", "device", "pin_memory"}
        if not other._schema.is_mutable and [x for x in own if x[0] not in options] == wanted:
            return other
    return None


def _relatives(op: Op) -> Iterator[Op]:
    name = op.overloadpacket.__name__
    stem = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    for candidate in (f"{stem}_functional", stem):
        if packet := getattr(getattr(torch.ops, op.namespace), candidate, None):
            overloads = (getattr(packet, overload) for overload in packet.overloads())
            yield from (x for x in overloads if torch._C._dispatch_has_kernel(x.name()))
