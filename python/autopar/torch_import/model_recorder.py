"""Records the ops of a model, with autograd on, and with its gradients as autograd links them."""

import bisect
import contextlib
import functools
import sys
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch

from . import dispatch, precision, steady
from .branches import Branches
from .chance import RANDOM_BRANCH, certain_truth
from .dispatch import Op, unrecorded
from .edges import Edges, edge_of, next_node_number
from .failures import CONTROL_FLOW, DATA_DEPENDENT, Refusal
from .fixed import FixedInputs
from .known import KnownValues
from .leaks import Leaks
from .memory import Storage
from .ops import LOWERINGS
from .recorder import Arguments, Keywords, Recorder, expansion, tensors_in
from .rewrites import Rewrites
from .source import locate
from .stand_ins import StandIns
from .tape import (
    CHANCE,
    TRAINED,
    Call,
    Geometry,
    Marker,
    Origin,
    Ref,
    leaves,
    mapped,
    marked,
    stopped,
)

aten = torch.ops.aten

_BY_MASK = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default)
# These make sizes of their operand's values.
_SIZES = (aten._local_scalar_dense.default, aten.repeat_interleave.Tensor)
# Any number that a model would not choose for its seed.
_FIRST_SEED = 0x5EED_0A17_0000_0000


@functools.cache
def _needs_values(op: Op) -> bool:
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return not tags.isdisjoint(op.tags) and not expansion(op)


def _is_inlined(op: Op) -> bool:
    """Whether the op is a library's, and known only by the ops that it calls."""
    if op.namespace in ("aten", "prims") or str(op) in LOWERINGS:
        return False
    return bool(expansion(op) or dispatch.python_kernel(op))


class ModelRecorder(Recorder):
    def __init__(
        self,
        paths: dict[int, str],
        state: Mapping[int, str],
        branches: Branches,
        autocasts: precision.Autocasts,
        fixed: FixedInputs,
        *,
        is_steady: bool,
    ) -> None:
        """By id, `paths` names the modules, and `state` the parameters and persistent buffers."""
        super().__init__(Origin())
        self.edges = Edges(self.memory)
        self.stand_ins = StandIns(self.memory, self.edges, state)
        self.known = KnownValues()
        self.leaks = Leaks(self.memory)
        self.autocasts, self.fixed = autocasts, fixed
        self._rewrites = Rewrites(self)
        # The next op gets this origin, except for the fields that it can fill in itself.
        self.context = Origin()
        # Whether dropout is off, and each other draw a constant.
        self._is_steady = is_steady
        # The sequence number of this run's first autograd node.
        self.first_node = 0
        # This maps each call within a composite op to the composite's call, and to its result as
        # computed from those parts.
        self.composites: dict[Call, tuple[Call, Ref]] = {}
        # Within a checkpoint, this collects the storages read and the results with a gradient.
        self.watch: tuple[set[Storage], list[Ref]] | None = None
        # If set, this is raised in place of the next op.
        self.halt: BaseException | None = None
        # These are the bounds of the ranges of sequence numbers whose nodes pass no gradient.
        self.sealed: list[int] = []
        self._paths, self._branches = paths, branches
        self._upcast: dict[int, torch.Tensor] = {}
        self._sources: dict[int, torch.Tensor] = {}
        self._dissolved: dict[int, torch.Tensor] = {}
        self._truths: dict[Ref, bool] = {}
        self._inner: list[Call] | None = None
        self._outermost: FrameType | None = None
        self._depth = 0
        self._draws = 0

    def start(self, outermost: FrameType) -> None:
        """Begins a run of the model, which `outermost` calls."""
        self._outermost, self.checks, self.sealed = outermost, [], []
        self.edges.foreign = {}
        self._rewrites.clear()
        self._branches.start_run()
        self.first_node = next_node_number()
        torch.default_generator.manual_seed(_FIRST_SEED + self._draws)

    def finish(self) -> None:
        """Releases every tensor, so that only the model's references remain."""
        self.edges.clear()
        self.stand_ins.renew(everything=True)
        self._rewrites.clear()
        self._upcast.clear()
        self._sources.clear()
        self._dissolved.clear()
        self._outermost = None

    def literal(self, tensor: torch.Tensor) -> torch.Tensor:
        fake = super().literal(tensor)
        self.leaks.watch(fake, self.read(fake))
        return fake

    def frames(self) -> Iterator[tuple[FrameType, int]]:
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame is self._outermost:
                return
            yield frame, line

    def here(self) -> Origin:
        known, found = self.context.location, locate(self.frames(), self._paths)
        location = found if found.file else found._replace(file=known.file, line=known.line)
        return self.context._replace(
            location=location._replace(module=found.module or known.module),
            keeps_f32=self.context.keeps_f32 or self.autocasts.keeps_f32,
        )

    @contextlib.contextmanager
    def within(self, context: Origin) -> Iterator[None]:
        outer, self.context = (self.context, self._depth), context
        self._depth = 0
        try:
            yield
        finally:
            self.context, self._depth = outer

    def stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        found = self.stand_ins.find(self._dissolved.get(id(tensor), tensor))
        return self.stand_ins.make(tensor, self.here()) if found is None else found

    def read(self, tensor: torch.Tensor) -> Ref:
        """What any tensor holds, without a gradient."""
        with torch._C.DisableTorchFunction():
            return stopped(self.memory.read(self.stand_in(tensor), self.origin), self.origin)

    def is_known(self, tensor: torch.Tensor) -> bool:
        return not self.read(tensor).depends

    def note_read(self, tensor: torch.Tensor, *, may_be_real: bool = False) -> None:
        """Says that Python needs the values of a tensor that may depend on the batch."""
        self.fixed.note_read(self.read(tensor), self.here().location, may_be_real=may_be_real)

    def example(self, tensor: torch.Tensor) -> torch.Tensor | None:
        return self.known.example(self.read(tensor), self.origin)

    def compute(self, op: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Runs an op or a method on known tensors."""
        return self.known.compute(op, *mapped(torch.Tensor, self.read, args, kwargs), self.here())

    def is_always_f32(self, tensor: torch.Tensor) -> bool:
        """Whether an f32 tensor is known to be so under autocast too."""
        is_input = self.read(tensor).call.op is Marker.INPUT
        return is_input or id(tensor) in self._upcast or id(tensor) in self.edges.leaves

    def upcast(self, tensor: torch.Tensor, *, is_new: bool) -> torch.Tensor:
        """An alias that stays f32 under `amp`. New tensors and the model's remain themselves."""
        is_kept = is_new or id(tensor) in self.edges.leaves
        alias: torch.Tensor = tensor if is_kept else aten.alias.default(tensor)
        self._upcast[id(alias)] = alias
        self._sources[id(alias)] = self.without_upcast(tensor)
        return alias

    def dissolve_upcast(self, alias: torch.Tensor) -> torch.Tensor:
        """Replaces the alias by its source from now on, as in PyTorch. The source stays f32."""
        if (source := self.without_upcast(alias)) is not alias:
            self._dissolved[id(alias)] = self._upcast[id(source)] = source
        return source

    def without_upcast(self, tensor: torch.Tensor) -> torch.Tensor:
        """The object that PyTorch would have returned in the place of an alias."""
        return self._sources.get(id(tensor), tensor)

    def use(self, tensor: torch.Tensor) -> Ref:
        if self.watch and (storage := self.memory.find(tensor)):
            self.watch[0].add(storage)
        if tensor.requires_grad and torch.is_grad_enabled():
            with unrecorded():
                value = self.edges.value(tensor, self.origin)
        else:
            value = stopped(self.memory.read(tensor, self.origin), self.origin)
            # This may be the forward pass of an autograd.Function, whose node will lead here.
            if tensor.requires_grad:
                with unrecorded(), contextlib.suppress(RuntimeError):
                    self.edges.value(tensor, self.origin)
        return marked(Marker.UPCAST, value, self.origin) if id(tensor) in self._upcast else value

    def __call__(self, op: Op, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        if self.halt:
            raise self.halt
        if _is_inlined(op):
            args, kwargs = mapped(torch.Tensor, self.stand_in, args, kwargs)
            with contextlib.nullcontext() if expansion(op) else dispatch.Inlining(op):
                return op.redispatch(keys, *args, **kwargs)
        outer = self.origin
        if not self._depth:
            outer = self.origin = self.here()
        if precision.autocast_keeps_f32(op):
            self.origin = outer._replace(keeps_f32=True)
        self._depth += 1
        try:
            with torch._C.DisableTorchFunction():
                return self._dispatch(op, keys, args, kwargs)
        finally:
            self._depth -= 1
            self.origin = outer

    def _dispatch(self, op: Op, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        if op is not aten.lift_fresh.default:
            args, kwargs = mapped(torch.Tensor, self._operand, args, kwargs)
        if self._is_steady:
            if steady.is_draw(op):
                return steady.fixed_draw(op, args, kwargs, self.literal)
            args, kwargs = steady.without_dropout(op, args, kwargs)
        # Autocast converts the operands, and then calls the op again.
        if precision.is_autocast_enabled("cpu") and precision.has_autocast_rule(op):
            return op.redispatch(keys, *args, **kwargs)
        if op is aten.is_nonzero.default and args[0].numel() == 1 and not self.is_known(args[0]):
            return self._decide(args[0])
        if op in _BY_MASK:
            args = self._with_known_positions(op, args)
        elif _needs_values(op) and all(map(self.is_known, leaves(torch.Tensor, args, kwargs))):
            results = self.compute(op, args, kwargs)
            if isinstance(results, tuple):
                return tuple(map(self.literal, results))
            return self.literal(results) if isinstance(results, torch.Tensor) else results
        elif op in _SIZES:
            self.note_read(args[0])
        if (result := self._rewrites.apply(op, args, kwargs)) is NotImplemented:
            result = self.record(op, args, kwargs)
            self._rewrites.note(op, args, result)
        return result

    def _operand(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = self.stand_in(tensor)
        if self.sealed and tensor.requires_grad:
            node = (tensor if tensor._base is None else tensor._base).grad_fn
            if node and bisect.bisect(self.sealed, node._sequence_nr()) % 2:
                with unrecorded():
                    return tensor.detach()
        return tensor

    def _decide(self, condition: torch.Tensor) -> bool:
        value = self.read(condition)
        if (truth := self._truths.get(value, certain_truth(value))) is not None:
            return truth
        stack = tuple((frame.f_code, frame.f_lasti) for frame, _ in self.frames())
        reason = RANDOM_BRANCH if value.depends == CHANCE else CONTROL_FLOW
        guard = self._branches.decide(stack, self.origin.location, reason)
        self.check(condition if guard.answer else condition.logical_not(), guard.message)
        self._truths[value] = guard.answer
        return guard.answer

    def _with_known_positions(self, op: Op, args: Arguments) -> Arguments:
        """A known mask among the indices becomes the positions that it selects."""
        # A mask that sets one value needs no positions.
        if op is not aten.index.Tensor and args[2].dim() == 0:
            return args
        indices: list[torch.Tensor | None] = []
        for index in args[1]:
            is_mask = index is not None and index.dtype == torch.bool and index.dim() > 0
            if is_mask and self.is_known(index):
                positions = self.compute(torch.where, [index], {})
                indices += map(self.literal, positions)
            else:
                indices.append(index)
        return [args[0], indices, *args[2:]]

    def _record_composite(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        """Records a composite op and its parts, whose results autograd saves and may hand out."""
        tensors = leaves(torch.Tensor, args, kwargs)
        if not torch.is_grad_enabled() or not any(x.requires_grad for x in tensors):
            return self._record_primitive(op, args, kwargs)
        operands = mapped(torch.Tensor, self.use, args, kwargs)
        sources = {self.memory.find(tensor) for tensor in tensors}
        outer, self._inner = self._inner, []
        # The entry makes its own checks.
        checks, self.checks = self.checks, []
        try:
            result = expansion(op)(*args, **kwargs)
        except DATA_DEPENDENT:
            return self._record_primitive(op, args, kwargs)
        finally:
            inner, self._inner, self.checks = self._inner, outer, checks
        if outer is not None:
            outer += inner
        if not isinstance(result, torch.Tensor) or self.memory.find(result) in sources:
            return result
        parts, value = self.use(result), self._call(op, *operands, [Geometry.of(result)])[0]
        for call in inner:
            self.composites[call] = value.call, parts
        self.memory.bind(result, value)
        self.edges.add_result(result, value, is_primitive=False)
        self.edges.add_full_value(result, value)
        return result

    def _as_differentiated(
        self,
        op: Op,
        arguments: Any,
        operands: tuple[Arguments, Keywords],
        results: list[torch.Tensor],
    ) -> tuple[Arguments, Keywords]:
        values = leaves(Ref, *operands)
        node = next((x.grad_fn for x in results if x.grad_fn), None)
        if not node or not any(x.depends & TRAINED for x in values) or expansion(op):
            return operands
        reached = self.edges.inputs(node)
        flows = iter([edge_of(x) in reached for x in leaves(torch.Tensor, *arguments)])
        return mapped(Ref, lambda x: x if next(flows) else stopped(x, self.origin), *operands)

    def _call(self, op: Op, args: Arguments, kwargs: Keywords, results: Any) -> list[Ref]:
        values = super()._call(op, args, kwargs, results)
        if self._inner is not None:
            self._inner.append(values[0].call)
        if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.__name__:
            self._note_draw()
        return values

    def _note_draw(self) -> None:
        """Fake ops draw nothing, so the seed counts the draws, and shows if the model sets it."""
        if torch.initial_seed() != _FIRST_SEED + self._draws:
            raise Refusal(
                "the model sets the state of PyTorch's random generator to repeat a draw, but the "
                "strategy's seed keys all random ops: keep the drawn tensor, and use it again"
            )
        self._draws += 1
        torch.default_generator.manual_seed(_FIRST_SEED + self._draws)

    def _add_result(self, tensor: torch.Tensor, value: Ref, args: Arguments) -> None:
        is_view = args and id(args[0]) in self._upcast and self.memory.find(tensor)
        if is_view and tensor.dtype == torch.float32:
            self._upcast[id(tensor)] = tensor
        super()._add_result(tensor, value, args)
        if not any(tensor is x for x in tensors_in(tuple(args))):
            self._note_result(tensor, value)

    def _note_result(self, tensor: torch.Tensor, value: Ref) -> None:
        self.leaks.watch(tensor, value)
        if tensor.requires_grad and torch.is_grad_enabled():
            with unrecorded():
                self.edges.add_result(tensor, value, is_primitive=True)
            if self.watch:
                self.watch[1].append(value)

    def _full_value_before_write(self, tensor: torch.Tensor) -> Ref | None:
        if not (storage := self.memory.find(tensor)):
            return None
        if not torch.is_grad_enabled():
            return stopped(storage.contents, self.origin)
        with unrecorded():
            return self.edges.full_value(tensor, storage, self.origin)

    def _write(self, tensor: torch.Tensor, storage: Storage, full: Ref, value: Ref) -> None:
        super()._write(tensor, storage, full, value)
        self._note_result(tensor, value)
        if tensor.requires_grad and torch.is_grad_enabled():
            with unrecorded():
                self.edges.add_full_value(tensor, storage.contents)
