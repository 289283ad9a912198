"""Which recorded value takes the gradient that autograd sends along each of its edges.

A tensor's data and its gradient can part ways: a write under `no_grad` or through `.data` changes
the one and not the other. So `Memory` says what a tensor holds, and its `grad_fn` says where its
gradient goes, whatever spelling made or cut that link.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from .memory import Memory, Storage
from .tape import TRAINED, Call, Geometry, Marker, Origin, Ref, marked, refusal, stopped, zeros

Node = Any
# A node and which of its results, or the id of a leaf and None.
Edge = tuple[Hashable, int | None]


class _Held(NamedTuple):
    value: Ref
    # What the storage held when `value` was the tensor's data.
    contents: Ref | None


def next_node_number() -> int:
    """The sequence number that autograd gives its next node."""
    return torch._C._autograd._get_sequence_nr()


def edge_of(tensor: torch.Tensor) -> Edge:
    node = tensor.grad_fn
    return (node, tensor.output_nr) if node else (id(tensor), None)


class Edges:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._held: dict[Edge, _Held] = {}
        # This maps the base of a view to its storage's value, with the base's gradient.
        self._full_values: dict[Edge, _Held] = {}
        # By id, the tensors that gradients end at: the model's own, and their stand-ins.
        self.leaves: dict[int, torch.Tensor] = {}
        # The stand-ins are kept alive, so that no other tensor gets their ids.
        self._stand_ins: list[torch.Tensor] = []
        # The ATen op that made each node, and its results by their number.
        self.calls: dict[Node, tuple[Call, dict[int, Ref]]] = {}
        # The other nodes, such as those of an autograd.Function, with the results that are used.
        self.foreign: dict[Node, dict[int, Ref]] = {}

    def clear(self) -> None:
        for table in (self._held, self._full_values, self.leaves, self.calls, self.foreign):
            table.clear()
        self._stand_ins.clear()

    def add_leaf(self, own: torch.Tensor, stand_in: torch.Tensor, value: Ref) -> None:
        self._stand_ins.append(stand_in)
        self.leaves[id(own)] = self.leaves[id(stand_in)] = own
        self._held[id(own), None] = self._held[id(stand_in), None] = _Held(value, value)

    def add_result(self, tensor: torch.Tensor, value: Ref, *, is_primitive: bool) -> None:
        if node := tensor.grad_fn:
            self._hold((node, tensor.output_nr), tensor, value)
            if is_primitive:
                self.calls.setdefault(node, (value.call, {}))[1][tensor.output_nr] = value

    def add_full_value(self, tensor: torch.Tensor, value: Ref) -> None:
        """Records `value` as that of the tensor's entire storage."""
        base, storage = _base(tensor), self._memory.find(tensor)
        if not base.grad_fn or not storage:
            return
        self._full_values[edge_of(base)] = _Held(value, storage.contents)
        if edge_of(base) not in self._held and (geometry := Geometry.of(base)):
            self._hold(edge_of(base), base, storage.view(value, geometry, value.call.origin))

    def find(self, edge: Edge) -> Ref | None:
        return self._held[edge].value if edge in self._held else None

    def value(self, tensor: torch.Tensor, origin: Origin) -> Ref:
        """What a tensor that requires a gradient holds, with that gradient going where it does."""
        edge, storage = edge_of(tensor), self._memory.find(tensor)
        geometry = Geometry.of(tensor)
        if edge not in self._held:
            if edge[1] is None:
                return stopped(self._memory.read(tensor, origin), origin)
            if storage and geometry and _is_plain_view(tensor):
                value = storage.view(self.full_value(tensor, storage, origin), geometry, origin)
            else:
                value = self._add_foreign(edge, self._memory.read(tensor, origin), origin)
            self._hold(edge, tensor, value)
        held = self._held[edge]
        if not storage or held.contents is storage.contents:
            return held.value
        return _with_gradient_of(held.value, self._memory.read(tensor, origin), origin)

    def full_value(self, tensor: torch.Tensor, storage: Storage, origin: Origin) -> Ref:
        """What the tensor's storage holds, with the gradient of the tensor's base."""
        base = _base(tensor)
        geometry, data = Geometry.of(base), stopped(storage.contents, origin)
        if not base.requires_grad or not geometry:
            return data
        if not (held := self._full_values.get(edge_of(base))):
            return storage.scatter(data, geometry, self.value(base, origin), origin)
        if held.contents is storage.contents:
            return held.value
        return _with_gradient_of(held.value, data, origin)

    def inputs(self, node: Node) -> list[Edge | None]:
        return [
            ((id(other.variable), None) if hasattr(other, "variable") else (other, number))
            if other
            else None
            for other, number in node.next_functions
        ]

    def _hold(self, edge: Edge, tensor: torch.Tensor, value: Ref) -> None:
        storage = self._memory.find(tensor)
        self._held[edge] = _Held(value, storage.contents if storage else None)

    def _add_foreign(self, edge: Any, data: Ref, origin: Origin) -> Ref:
        """Adds a result of a node that no recorded op made. Its backward pass is traced later."""
        node, number = edge
        if node not in self.foreign:
            for source in self.inputs(node):
                if source and source[1] is not None and source not in self._held:
                    self._held[source] = _Held(self._add_unseen(source, origin), None)
        if data.call.op not in (Marker.READ, Marker.INPUT):
            origin = data.call.origin
        value = marked(Marker.SAME, data, origin, TRAINED)
        self.foreign.setdefault(node, {})[number] = value
        return value

    def _add_unseen(self, edge: Any, origin: Origin) -> Ref:
        """Adds a tensor that no op has read, so that only its gradient matters."""
        metadata = edge[0]._input_metadata[edge[1]]
        geometry = Geometry.dense(tuple(metadata.shape), metadata.dtype)
        return self._add_foreign(edge, zeros(geometry, origin), origin)


def _with_gradient_of(target: Ref, data: Ref, origin: Origin) -> Ref:
    if not data.geometry or not target.geometry or data.geometry.type != target.geometry.type:
        reason = "a tensor that requires a gradient gets data of another shape or type"
        return refusal(reason, data.geometry, origin)
    return Call(Marker.THROUGH, [data, target], {}, [data.geometry], origin).results[0]


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _is_plain_view(tensor: torch.Tensor) -> bool:
    """Whether the tensor's node only views its base. Autograd makes one anew after each write."""
    node: Node = tensor.grad_fn
    if tensor._base is None:
        return False
    while node is not tensor._base.grad_fn and not hasattr(node, "variable"):
        if not node or isinstance(node, torch.autograd.function.BackwardCFunction):
            return False
        node = node.next_functions[0][0]
    return True
