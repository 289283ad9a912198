"""Records some ATen ops as others, whose shapes are static or which a mesh can split better."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from . import ctc, inplace, selections
from .dispatch import Op, eagerly
from .failures import Refusal
from .selections import Selection
from .tape import BATCH, Geometry, Ref, leaves, mapped

aten = torch.ops.aten


class Values(Protocol):
    def read(self, tensor: Tensor) -> Ref: ...

    def example(self, tensor: Tensor) -> Tensor | None: ...


class Rewrites:
    def __init__(self, values: Values) -> None:
        self._values = values
        # What each tensor with a size that depends on the data was selected from.
        self._selections: dict[Ref, Selection] = {}
        self._functions: dict[Op, Callable[..., Any]] = {
            aten.masked_scatter.default: self._masked_scatter,
            aten.masked_scatter_.default: _in_place(self._masked_scatter),
            aten.index_put.default: self._index_put,
            aten.index_put_.default: _in_place(self._index_put),
            aten.index.Tensor: self._index,
            aten.as_strided_scatter.default: _refuse_wrong_gradient,
            aten.ctc_loss.Tensor: self._ctc_loss,
            aten.ctc_loss.IntList: self._ctc_loss,
        }

    def clear(self) -> None:
        self._selections.clear()

    def apply(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The op's result, or NotImplemented if it is to be recorded as it is."""
        if op in self._functions:
            return self._functions[op](*inplace.with_defaults(op, args), **kwargs)
        if self._selections and torch.Tag.pointwise in op.tags and not op._schema.is_mutable:
            return self._with_static_sizes(op, args, kwargs)
        return NotImplemented

    def note(self, op: Op, args: Sequence[Any], result: Any) -> None:
        """Remembers a selection. Its operands are copied, since the model may write to them."""
        if not isinstance(result, Tensor) or Geometry.of(result):
            return
        source = args[0]
        if op is aten._to_copy.default and (earlier := self._selection(source)):
            source, mask = earlier.source.to(result.dtype), earlier.mask
        elif not _are_static(*leaves(Tensor, args, {})):
            return
        elif op is aten.masked_select.default:
            source, mask = torch.broadcast_tensors(source, args[1])
        elif op is aten.index.Tensor and (found := selections.leading_mask(args[1])) is not None:
            mask = found
        else:
            return
        self._selections[self._values.read(result)] = Selection(source.clone(), mask.clone())

    def _selection(self, tensor: Tensor) -> Selection | None:
        if Geometry.of(tensor):
            return None
        value = self._values.read(tensor)
        return next((x for key, x in self._selections.items() if value in (key, key.stopped)), None)

    def _with_static_sizes(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """In `x[mask] + y`, the mask must select as many rows as `y` has."""
        tensors = leaves(Tensor, args, kwargs)
        dynamic = {id(x): self._selection(x) for x in tensors if not Geometry.of(x)}
        rank = max((x.dim() for x in tensors), default=0)
        counts = [len(x) for x in tensors if id(x) not in dynamic and x.dim() == rank > 0]
        if not dynamic or not all(dynamic.values()) or max(counts, default=0) < 2:
            return NotImplemented
        if any(x.dim() != rank for x in tensors if id(x) in dynamic):
            return NotImplemented

        def static(x: Tensor) -> Tensor:
            selection = dynamic.get(id(x))
            return (
                selections.taken(selection, max(counts), self._values.example) if selection else x
            )

        args, kwargs = mapped(Tensor, static, args, kwargs)
        return op(*args, **kwargs)

    def _masked_scatter(self, x: Tensor, mask: Tensor, source: Tensor) -> Any:
        if not _are_static(x, mask, source):
            return NotImplemented
        return selections.masked_scatter(x, mask, source, self._values.example)

    def _index_put(self, x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
        mask = selections.leading_mask(indices)
        if mask is None or not _are_static(x, mask, values) or values.numel() == 1:
            return NotImplemented
        if not accumulate:
            return selections.assigned(x, mask, values, self._values.example)
        terms = selections.assigned(torch.zeros_like(x), mask, values, self._values.example)
        return terms if terms is NotImplemented else x + terms

    def _index(self, x: Tensor, indices: Any) -> Any:
        order, *rest = indices
        if order is None or any(index is not None for index in rest) or not _are_static(x, order):
            return NotImplemented
        if order.shape != x.shape[:1] or not order.dtype.is_signed or not x.numel():
            return NotImplemented
        if self._values.read(order).depends or not self._values.read(x).depends & BATCH:
            return NotImplemented
        known = self._values.example(order)
        return NotImplemented if known is None else selections.permuted(x, order, known)

    def _ctc_loss(self, scores: Tensor, targets: Tensor, *rest: Any) -> Any:
        selection = self._selection(targets)
        if not _are_static(scores) or not (selection or _are_static(targets)):
            return NotImplemented
        return ctc.ctc_loss(scores, selection or targets, *rest)


@functools.cache
def _strided_scatter_is_right() -> bool:
    """PyTorch gives the gradient of `as_strided_scatter` to the elements that it overwrites."""
    with eagerly(), torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros(2, device="cpu", requires_grad=True)
        written = x.as_strided_scatter(x.new_ones(1), [1], [1])
        return torch.autograd.grad(written.sum(), x)[0].tolist() == [0, 1]


def _refuse_wrong_gradient(x: Tensor, *_: Any) -> Any:
    """Neither PyTorch's gradient nor the true one would be what the user expects."""
    if x.requires_grad and torch.is_grad_enabled() and not _strided_scatter_is_right():
        raise Refusal(
            "PyTorch's gradient of as_strided_scatter is wrong for the tensor that is written to: "
            "clone that tensor, and write to its as_strided view"
        )
    return NotImplemented


def _are_static(*tensors: Tensor) -> bool:
    return all(map(Geometry.of, tensors))


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def write(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = function(x, *args, **kwargs)
        return result if result is NotImplemented else x.copy_(result)

    return write
