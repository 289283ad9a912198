"""Lowers one ATen call: by its entry in `ops`, by its decomposition, or to a refusal."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import resolve_name

from . import syntax
from .ops import COMPLEX_LOWERINGS, LOWERINGS, Unsupported
from .ops.complex_numbers import Complex
from .syntax import TensorType
from .tape import Call
from .value import Value, refused

# Stands for the type of what is refused.
UNKNOWN = TensorType((), torch.float32)


def values_in(tree: Any) -> list[Value]:
    if isinstance(tree, list | tuple):
        return [value for item in tree for value in values_in(item)]
    return [tree] if isinstance(tree, Value) else []


def lower_call(
    call: Call, args: list[Any], kwargs: dict[str, Any], decompose: Callable[[], list[Any] | None]
) -> list[Any]:
    """Gives a value for each of the call's results."""
    operands = values_in([args, list(kwargs.values())])
    types = [result.geometry.type for result in call.results if result.geometry]

    def refuse(reason: str | None) -> list[Any]:
        message = reason and f"{_describe(call)} {reason}"
        outs = (result.geometry.type if result.geometry else UNKNOWN for result in call.results)
        return [refused(out, message, operands) for out in outs]

    if not types or (
        torch.Tag.dynamic_output_shape in call.op.tags and not call.results[0].geometry
    ):
        return refuse(
            "gives a shape or a number that depends on the data: use a mask instead, or "
            "autopar.experts for a loop over experts"
        )
    name, table = str(call.op), LOWERINGS
    if name not in LOWERINGS:
        try:
            if (results := decompose()) is not None:
                return results
        except Exception as failure:
            return refuse(f"is not supported here: {str(failure).strip().partition(chr(10))[0]}")
    if _is_complex(call):
        table, types = COMPLEX_LOWERINGS, [t._replace(dtype=t.dtype.to_real()) for t in types]
    flaws = [result.flaw() for result in types]
    if all(flaws):
        return refuse(f"gives a tensor that {flaws[0]}")
    if any(operand.dtype not in syntax.ELEMENT_TYPES for operand in operands):
        return refuse(None)
    if name not in table:
        return refuse("is not supported" + ("" if table is LOWERINGS else " on complex numbers"))
    if not table[name].takes_empty and any(0 in operand.shape for operand in operands):
        return refuse("is not supported on an empty tensor")
    try:
        lowered = table[name].function(types[0], *_in_schema_order(call.op, args, kwargs))
    except Unsupported as reason:
        return refuse(f"is not supported {reason}")
    results = [lowered] if isinstance(lowered, Value | Complex) else list(lowered)
    if len(results) >= len(call.results):
        return results
    return results + refuse("is supported without this result only")[len(results) :]


def keeps_f32(call: Call) -> bool:
    """Whether the model or the op's entry asks that `amp` leave the call in f32."""
    entry = (COMPLEX_LOWERINGS if _is_complex(call) else LOWERINGS).get(str(call.op))
    return call.origin.keeps_f32 or bool(entry and entry.keeps_f32)


def _is_complex(call: Call) -> bool:
    return any(x.geometry and x.geometry.dtype.is_complex for x in call.results + call.operands)


def _in_schema_order(op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    rest = op._schema.arguments[len(arguments) :]
    return [*arguments, *(keywords.get(formal.name, formal.default_value) for formal in rest)]


def _describe(call: Call) -> str:
    called = call.origin.function and resolve_name(call.origin.function)
    return f"{call.op} (from {called})" if called else str(call.op)
