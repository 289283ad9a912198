"""The values of tensors that depend on neither the batch nor the state, such as `torch.arange(n)`.

A model may read those into Python, or select by them, and still be one static program. Tracing
gives no values, so the calls that made such a tensor run again when its value is needed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .dispatch import eagerly
from .tape import BATCH, Call, Geometry, Marker, Origin, Ref, ancestry, mapped


def _can_run(call: Call) -> bool:
    if call.op is Marker.INPUT:
        return not call.args[1].is_meta
    return call.op is not Marker.REFUSED and all(x.geometry for x in call.results)


class KnownValues:
    def __init__(self) -> None:
        self._values: dict[Call, Sequence[torch.Tensor]] = {}
        # By id, the model's own tensors whose values have reached Python, and where.
        self.consulted: dict[int, Origin] = {}

    def compute(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], origin: Origin) -> Any:
        """Runs an op or a method on the real values of its operands."""
        operands = Call(op, args, kwargs, [], origin).operands
        with eagerly():
            for call in ancestry(operands, self._values.__contains__):
                if call.op is Marker.READ:
                    self.consulted.setdefault(id(call.args[1]), origin)
                if call.op in (Marker.READ, Marker.INPUT):
                    results = call.args[1].detach().cpu()
                elif isinstance(call.op, Marker):
                    results = self._value(call.args[0])
                else:
                    results = self._run(call.op, call.args, call.kwargs)
                self._values[call] = results if isinstance(results, list | tuple) else [results]
            return self._run(op, args, kwargs)

    def example(self, value: Ref, origin: Origin) -> torch.Tensor | None:
        """The value in the example batch, if it follows from that alone."""
        if value.depends & ~BATCH or not all(map(_can_run, ancestry([value], lambda _: False))):
            return None
        try:
            example: torch.Tensor = self.compute(lambda x: x, [value], {}, origin)
        except (RuntimeError, IndexError):
            # An example need not hold valid values.
            return None
        return example

    def _value(self, value: Ref) -> torch.Tensor:
        tensor = self._values[value.call][value.index]
        # A view op expects the strides that it was traced with.
        if not value.geometry or value.geometry == Geometry.of(tensor):
            return tensor
        return tensor if 0 in value.geometry.strides else value.geometry.empty().copy_(tensor)

    def _run(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = mapped(Ref, self._value, args, kwargs)
        return op(*args, **kwargs)
