"""What each fake tensor holds, through all views and writes.

A storage has one value, in the shape of the tensor that first filled it. Every other geometry on
it is a chain of view ops from there. Reading replays the chain, and writing undoes it, so tensors
that share a storage see each other's writes however they came to share it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .tape import Call, Geometry, Origin, Ref, now, refusal

aten = torch.ops.aten

_RESHAPES = {aten.view, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze}
_OWN_INVERSES = {aten.t, aten.transpose, aten._conj, aten._neg_view}
_SCATTERS = {
    aten.slice: aten.slice_scatter.default,
    aten.select: aten.select_scatter.default,
    aten.diagonal: aten.diagonal_scatter.default,
}
_COMPLEX_INVERSES = {
    aten.view_as_real: aten.view_as_complex.default,
    aten.view_as_complex: aten.view_as_real.default,
}


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


@dataclass(eq=False)
class Storage:
    # This reference keeps the storage alive, so that its address is not used again.
    tensor: Any
    root: Geometry
    contents: Ref
    born: int
    # The time of the last write, and of the last that a saved tensor's gradient would feel.
    written: int = -1
    overwritten: int = -1
    # For each view: the geometry that it was taken of, and its value at that time.
    views: dict[Geometry, tuple[Geometry, Ref]] = field(default_factory=dict)
    _values: dict[Geometry, Ref] = field(default_factory=dict)

    def add_view(self, parent: Geometry, value: Ref) -> None:
        if value.geometry and value.geometry != self.root and value.geometry not in self.views:
            self.views[value.geometry] = parent, value
            self._values[value.geometry] = value

    def fill(self, contents: Ref, known: dict[Geometry, Ref] | None = None) -> None:
        self.contents, self._values = contents, known or {}

    def read(self, geometry: Geometry, origin: Origin) -> Ref:
        if geometry not in self._values:
            self._values[geometry] = self.view(self.contents, geometry, origin)
        return self._values[geometry]

    def view(self, full: Ref, geometry: Geometry, origin: Origin) -> Ref:
        """Returns the part that a geometry shows of `full`, a value for the entire storage."""
        if geometry == self.root:
            return full
        parent, step = self._step(geometry, origin)
        source = self.view(full, parent, origin)
        results = [result.geometry for result in step.call.results]
        again = Call(step.call.op, [source, *step.call.args[1:]], step.call.kwargs, results, origin)
        return again.results[step.index]

    def scatter(self, full: Ref, geometry: Geometry, part: Ref, origin: Origin) -> Ref:
        """`full`, with `part` in the place of what a geometry shows."""
        while geometry != self.root:
            geometry, step = self._step(geometry, origin)
            part = _undo(
                step, geometry, lambda g=geometry: self.view(full, g, origin), part, origin
            )
        return part

    def _step(self, geometry: Geometry, origin: Origin) -> tuple[Geometry, Ref]:
        if geometry not in self.views:
            if geometry[3:] == self.root[3:]:
                arguments = [self.contents, *map(list, geometry[:2]), geometry.offset]
                step = Call(aten.as_strided.default, arguments, {}, [geometry], origin).results[0]
            else:
                step = refusal("a storage is read as another type", geometry, origin)
            self.views[geometry] = self.root, step
        return self.views[geometry]


def _undo(step: Ref, parent: Geometry, old: Callable[..., Ref], part: Ref, origin: Origin) -> Ref:
    """The value of a view's parent, once the view holds `part`."""

    def make(op: Any, *args: Any, **kwargs: Any) -> Ref:
        return Call(op, args, kwargs, [parent], origin).results[0]

    op, (_, *settings), keywords = step.call.op, step.call.args, step.call.kwargs
    packet = getattr(op, "overloadpacket", None)
    assert step.geometry
    if packet is None or (step.geometry.dtype != parent.dtype and packet not in _COMPLEX_INVERSES):
        return refusal("a tensor is written through a view of another type", parent, origin)
    is_full = math.prod(step.geometry.shape) == math.prod(parent.shape)
    if packet in _RESHAPES or (packet is aten.expand and is_full):
        return make(aten.view.default, part, list(parent.shape))
    if packet in _OWN_INVERSES:
        return make(op, part, *settings, **keywords)
    if packet in _COMPLEX_INVERSES:
        return make(_COMPLEX_INVERSES[packet], part)
    if packet in _SCATTERS:
        return make(_SCATTERS[packet], old(), part, *settings, **keywords)
    if packet is aten.permute:
        order = [dim % len(parent.shape) for dim in settings[0]]
        return make(op, part, sorted(range(len(order)), key=order.__getitem__))
    if packet is aten.unbind:
        return make(aten.select_scatter.default, old(), part, (*settings, 0)[0], step.index)
    if packet in (aten.split, aten.split_with_sizes):
        dim = (*settings, 0)[1]
        sizes = [result.geometry.shape[dim] for result in step.call.results if result.geometry]
        start = sum(sizes[: step.index])
        return make(aten.slice_scatter.default, old(), part, dim, start, start + sizes[step.index])
    shape, strides, offset = step.geometry[:3]
    return make(aten.as_strided_scatter.default, old(), part, list(shape), list(strides), offset)


class Memory:
    def __init__(self) -> None:
        self._storages: dict[int, Storage] = {}
        # By id, the tensors whose shapes depend on the data.
        self._dynamic: dict[int, tuple[torch.Tensor, Ref]] = {}

    def storages(self) -> list[Storage]:
        return list(self._storages.values())

    def find(self, tensor: torch.Tensor) -> Storage | None:
        return self._storages.get(storage_of(tensor)) if tensor.layout == torch.strided else None

    def bind(self, tensor: torch.Tensor, value: Ref, *, is_new: bool = True) -> None:
        """Says that `value` is all that the tensor's storage holds."""
        geometry = Geometry.of(tensor) if tensor.layout == torch.strided else None
        if geometry:
            storage = Storage(tensor.untyped_storage(), geometry, value, now() if is_new else -1)
            self._storages[storage_of(tensor)] = storage
        else:
            self._dynamic[id(tensor)] = tensor, value

    def read(self, tensor: torch.Tensor, origin: Origin) -> Ref:
        if id(tensor) in self._dynamic:
            return self._dynamic[id(tensor)][1]
        storage, geometry = self.find(tensor), Geometry.of(tensor)
        if storage and geometry:
            return storage.read(geometry, origin)
        reason = "a tensor comes from code that tracing cannot follow: use PyTorch's ordinary ops"
        return refusal(reason, geometry, origin)
