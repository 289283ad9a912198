"""Follows autograd's graph back from the loss, and traces the backward passes that are custom."""

import functools
import heapq
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge

from .dispatch import eagerly, unrecorded
from .edges import Edge, Node, edge_of
from .failures import Refusal
from .model_recorder import ModelRecorder
from .source import Location, defined_at
from .tape import Call, Marker, Origin, Ref, Rule, now
from .tracing import POST_ACCUMULATE, Tracer


class _Captured(BaseException):
    """Stops autograd's engine after one node."""


class Gradients:
    """Makes a `Rule` for each node and hook that needs one."""

    def __init__(
        self, recorder: ModelRecorder, tracer: Tracer, state: Iterable[int], trainable: set[int]
    ) -> None:
        self._recorder, self._edges, self._tracer = recorder, recorder.edges, tracer
        self._state, self._trainable = set(state), trainable
        self._last_write = max(
            [x.overwritten for x in recorder.memory.storages()]
            + [time for _, time in tracer.rebound.values()],
            default=-1,
        )
        self.rules: list[Rule] = []
        # By id, the parameters that get a gradient.
        self.trained: set[int] = set()
        # By name, the parameters with a hook, and the regions that send each a gradient.
        self.hooked: dict[str | None, set[int | None]] = {}
        # The checkpointed regions that a gradient passes through.
        self.regions: set[int | None] = set()

    def follow(self, loss: torch.Tensor) -> None:
        # This maps each node to its results that get a gradient. A node's users are all later.
        reached: dict[Node, set[int]] = {}
        pending: list[tuple[int, int, Node]] = []
        leaves: dict[Any, list[Origin]] = {}
        origin = self._recorder.origin

        def reach(edge: Edge) -> None:
            node: Node = edge[0]
            if edge[1] is None:
                leaves.setdefault(id(self._edges.leaves.get(node, node)), []).append(origin)
                return
            # What an earlier run computed is refused where it is read.
            if node._sequence_nr() < self._recorder.first_node:
                return
            if node not in reached:
                heapq.heappush(pending, (-node._sequence_nr(), len(reached), node))
            reached.setdefault(node, set()).add(edge[1])

        with torch._C.DisableTorchFunction(), unrecorded():
            reach(edge_of(loss))
        while pending:
            *_, node = heapq.heappop(pending)
            origin = self._origin(node, reached[node]) or origin
            self.regions.add(origin.region)
            for edge in self._visit(node, sorted(reached[node]), origin):
                reach(edge)
        for key, users in leaves.items():
            if key in self._edges.leaves:
                self._visit_leaf(self._edges.leaves[key], users)

    def _origin(self, node: Node, numbers: Iterable[int]) -> Origin | None:
        values = filter(None, (self._edges.find((node, number)) for number in numbers))
        return next((value.call.origin for value in values), None)

    def _visit(self, node: Node, numbers: list[int], origin: Origin) -> list[Edge]:
        """Returns the edges along which the node sends a gradient."""
        _refuse_hooks(node, origin)
        sources = self._edges.inputs(node)
        results = self._edges.foreign.get(node) or self._results_if_overwritten(node)
        if results and (used := {n: results[n] for n in numbers if n in results}):
            sources = self._trace_node(node, used, sources, origin)
        for number in numbers:
            if (node, number) in self._tracer.hooks:
                hooks, added, _ = self._tracer.hooks[node, number]
                self._trace_hooks(hooks.values(), (node, number), added)
        return [source for source in sources if source]

    def _visit_leaf(self, own: torch.Tensor, users: list[Origin]) -> None:
        origin = users[0]
        with torch._C.DisableTorchFunction():
            late = list((own._post_accumulate_grad_hooks or {}).values())
        name = self._recorder.stand_ins.name(own)
        if id(own) not in self._state:
            raise Refusal(
                f"the loss has a gradient for {f'{name!r}' if name else 'a tensor'}, which is no "
                "parameter of the model and would never be trained: make it an attribute of the "
                "model, or turn its requires_grad off",
                origin.location,
            )
        if id(own) not in self._trainable:
            raise Refusal(
                f"the model turns requires_grad on for '{name}' as it runs: do that before "
                "importing it",
                origin.location,
            )
        if late:
            raise Refusal(POST_ACCUMULATE, defined_at(late[0]))
        if own.requires_grad and type(own) is torch.nn.Parameter:
            with eagerly(), torch.enable_grad():
                _refuse_hooks(get_gradient_edge(own).node, origin)
        self.trained.add(id(own))
        if hooks := self._tracer.hooks_of(own):
            self.hooked[name] = {user.region for user in users}
            path = (name or "").rpartition(".")[0]
            self._trace_hooks(hooks, (id(own), None), Origin(Location(path), keeps_f32=True))

    def _results_if_overwritten(self, node: Node) -> dict[int, Ref] | None:
        """PyTorch's backward pass reads what a saved tensor holds by then, and so must ours."""
        call, results = self._edges.calls.get(node, (None, {}))
        if not call or call.time >= self._last_write:
            return None
        if not any(self._changed_at(tensor) > call.time for tensor in _saved_tensors(node)):
            return None
        part: Call = call
        while part in self._recorder.composites:
            part, value = self._recorder.composites[part]
            part.op, part.args, part.kwargs, part.operands = Marker.SAME, [value], {}, [value]
        return results

    def _changed_at(self, tensor: torch.Tensor) -> int:
        with torch._C.DisableTorchFunction():
            storage = self._recorder.memory.find(tensor)
        _, rebound = self._tracer.rebound.get(id(tensor), (None, -1))
        return max(rebound, storage.overwritten if storage else -1)

    def _trace_node(
        self, node: Node, results: dict[int, Ref], sources: list[Edge | None], origin: Origin
    ) -> list[Edge | None]:
        """Runs the node alone in autograd's engine, which also checks and converts its results."""
        origin = origin._replace(region=None, backward_since=now())
        rule, given = Rule(list(results.values()), origin), list[Any]()

        def capture(gradients: Any, _: Any) -> None:
            given.extend(gradients)
            raise _Captured

        handle = node.register_hook(capture)
        try:
            with self._recorder.within(origin):
                torch.autograd.grad(
                    [GradientEdge(node, number) for number in results],
                    [GradientEdge(*edge) for edge in node.next_functions if edge[0]],
                    [self._gradient(rule, position) for position in range(len(results))],
                    retain_graph=True,
                    allow_unused=True,
                )
        except _Captured:
            pass
        finally:
            handle.remove()
        sources = [None if x is None else edge for edge, x in zip(sources, given, strict=True)]
        for edge, gradient in zip(sources, given, strict=True):
            if edge and (target := self._target(edge)):
                rule.passed.append((target, self._recorder.read(gradient)))
        self.rules.append(rule)
        return sources

    def _target(self, edge: Edge) -> Ref | None:
        target = self._edges.find(edge)
        if not target and edge[1] is not None:
            raise Refusal("a backward pass sends a gradient to a tensor that tracing has not seen")
        return target

    def _trace_hooks(self, hooks: Iterable[Callable[..., Any]], edge: Edge, origin: Origin) -> None:
        value = self._edges.find(edge)
        assert value
        origin = origin._replace(region=None, backward_since=now())
        rule = Rule([value], origin)
        gradient = self._gradient(rule, 0)
        unchanged = self._recorder.read(gradient)
        with self._recorder.within(origin), torch.no_grad():
            for hook in list(hooks):
                if (result := hook(gradient)) is None:
                    continue
                if (result.shape, result.dtype) != (gradient.shape, gradient.dtype):
                    reason = "a gradient hook must keep the gradient's shape and type"
                    raise Refusal(reason, defined_at(hook))
                gradient = result
        if (changed := self._recorder.read(gradient)) is not unchanged:
            rule.passed.append((value, changed))
            self.rules.append(rule)

    def _gradient(self, rule: Rule, position: int) -> torch.Tensor:
        if not (geometry := rule.results[position].geometry) or geometry.dtype.is_complex:
            raise Refusal(
                "a custom backward pass needs real tensors whose shapes do not depend on the data",
                rule.origin.location,
            )
        with torch._C.DisableTorchFunction():
            return self._recorder.tensor(rule.gradient(position, geometry.dense(*geometry.type)))


def _refuse_hooks(node: Node, origin: Origin) -> None:
    """A node's hooks share one dictionary, which a new hook's handle shows."""
    handles = node.register_hook(_ignore), node.register_prehook(_ignore)
    for handle in handles:
        handle.remove()
    if any(handle.hooks_dict_ref() for handle in handles):
        raise Refusal(
            "a backward hook on a module or on a grad_fn cannot be compiled: use "
            "Tensor.register_hook or a torch.autograd.Function",
            origin.location,
        )


def _ignore(*_: Any) -> None:
    pass


@functools.cache
def _saved_names(kind: Hashable) -> list[str]:
    names = dir(kind)
    return [name for name in names if name.startswith("_saved_") and f"_raw{name}" in names]


def _saved_tensors(node: Node) -> list[torch.Tensor]:
    tensors: list[Any] = []
    with torch._C.DisableTorchFunction(), unrecorded():
        for name in _saved_names(node.__class__):
            try:
                saved = getattr(node, name)
            except RuntimeError:
                # Autograd has seen the write. The program keeps the value from before it.
                continue
            tensors += saved if isinstance(saved, tuple) else [saved]
    return [tensor for tensor in tensors if tensor is not None]
