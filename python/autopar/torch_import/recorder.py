"""Records the ATen ops that run on fake tensors, as calls without writes or aliases."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from . import dispatch, inplace
from .decompositions import decompositions
from .dispatch import Op, unrecorded
from .memory import Memory, Storage
from .ops import LOWERINGS
from .tape import (
    BATCH,
    CHANCE,
    Call,
    Geometry,
    Marker,
    Origin,
    Ref,
    leaves,
    mapped,
    marked,
    refusal,
    zeros,
)

aten = torch.ops.aten
Arguments = Sequence[Any]
Keywords = dict[str, Any]

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg)


@functools.cache
def expansion(op: Op) -> Any:
    """The function that PyTorch computes the op with, if autograd sees only that function's ops."""
    if op._can_decompose():
        return decompositions().get(op, op.decompose)
    if op.__name__.startswith("_foreach_") and op.namespace == "aten":
        return functools.partial(op._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd)
    return None


def tensors_in(results: Any) -> list[torch.Tensor]:
    return leaves(torch.Tensor, results if isinstance(results, tuple) else [results], {})


class Recorder:
    """Records ops without autograd: a gradient flows through every op but `detach`."""

    def __init__(self, origin: Origin) -> None:
        self.memory = Memory()
        self.checks: list[Ref] = []
        self.origin = origin
        # This maps each size or number that depends on the data to the call that gave it.
        self._symbols: dict[Any, Ref] = {}

    def __call__(self, op: Op, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        if op is aten.detach.default:
            return self.tensor(marked(Marker.STOP, self.use(args[0]), self.origin))
        return self.record(op, args, kwargs)

    def tensor(self, value: Ref) -> torch.Tensor:
        """A new tensor that holds the value."""
        assert value.geometry
        with unrecorded():
            tensor = value.geometry.empty()
        self.memory.bind(tensor, value)
        return tensor

    def literal(self, tensor: torch.Tensor) -> torch.Tensor:
        """A fake tensor with the values of a real one."""
        geometry = Geometry.dense(tuple(tensor.shape), tensor.dtype)
        call = Call(Marker.READ, ["literal", tensor], {}, [geometry], self.origin)
        return self.tensor(call.results[0])

    def use(self, tensor: torch.Tensor) -> Ref:
        """The tensor's value, as an operand."""
        return self.memory.read(tensor, self.origin)

    def check(self, condition: torch.Tensor, message: str) -> None:
        arguments = [self.memory.read(condition, self.origin), message]
        self.checks += Call(Marker.CHECK, arguments, {}, [None], self.origin).results

    def record(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        if op is aten.lift_fresh.default:
            return self.literal(args[0]) if type(args[0]) is torch.Tensor else args[0]
        if op in _ASSERTIONS:
            return self.check(args[0], args[1] if len(args) > 1 else "an assertion failed")
        if expand := expansion(op):
            if str(op) not in LOWERINGS:
                return expand(*args, **kwargs)
            return self._record_composite(op, args, kwargs)
        if torch.Tag.inplace_view in op.tags:
            return self._record_new_geometry(op, args, kwargs)
        if op._schema.is_mutable:
            return self._record_write(op, args, kwargs)
        return self._record_primitive(op, args, kwargs)

    def _record_composite(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        """Records an op that has an entry, although PyTorch builds it from others."""
        return self._record_primitive(op, args, kwargs)

    def _record_primitive(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        operands: tuple[Arguments, Keywords] = mapped(torch.Tensor, self.use, args, kwargs)
        with unrecorded():
            results = op(*args, **kwargs)
        tensors = tensors_in(results)
        if isinstance(results, _SYMBOLS):
            self._add_symbols([results], self._call(op, *operands, [None])[0])
        elif tensors:
            flat = results if isinstance(results, list | tuple) else [results]
            geometries = [Geometry.of(x) if isinstance(x, torch.Tensor) else None for x in flat]
            operands = self._as_differentiated(op, (args, kwargs), operands, tensors)
            for tensor, value in zip(flat, self._call(op, *operands, geometries), strict=True):
                if isinstance(tensor, torch.Tensor):
                    self._add_result(tensor, value, args)
        return results

    def _as_differentiated(
        self,
        op: Op,
        arguments: Any,
        operands: tuple[Arguments, Keywords],
        results: list[torch.Tensor],
    ) -> tuple[Arguments, Keywords]:
        """The operands, with no gradient for those that autograd gives none."""
        return operands

    def _call(
        self, op: Op, args: Arguments, kwargs: Keywords, results: Sequence[Geometry | None]
    ) -> list[Ref]:
        numbers: list[Any] = leaves(_SYMBOLS, args, kwargs)  # type: ignore[arg-type]
        blamed = [self._symbols[s] for x in numbers for s in x.node.expr.free_symbols]
        blamed += [x for x in leaves(Ref, args, kwargs) if not x.geometry]
        if blamed:
            return Call(Marker.REFUSED, [None, *blamed], {}, results, self.origin, BATCH).results
        if op._opname.startswith("new_") or op._opname.endswith("_like"):
            # Only the operand's type matters.
            args = [zeros(args[0].geometry, self.origin), *args[1:]]
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        return Call(op, args, kwargs, results, self.origin, CHANCE * is_random).results

    def _add_symbols(self, numbers: Sequence[Any], source: Ref) -> None:
        for number in numbers:
            if isinstance(number, _SYMBOLS):
                for symbol in number.node.expr.free_symbols:
                    self._symbols.setdefault(symbol, source)

    def _add_result(self, tensor: torch.Tensor, value: Ref, args: Arguments) -> None:
        storage = self.memory.find(tensor)
        if not storage or not value.geometry:
            self.memory.bind(tensor, value)
            if not value.geometry:
                self._add_symbols([*tensor.shape, tensor.storage_offset()], value)
        elif isinstance(value.call.op, Marker):
            storage.fill(refusal(None, storage.root, self.origin, value))
        elif parent := Geometry.of(args[0]):
            storage.add_view(parent, value)

    def _record_new_geometry(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        """Records an op that changes which elements a tensor shows, such as `squeeze_`."""
        tensor, variant = args[0], inplace.functional_variant(op)
        operands, before = mapped(torch.Tensor, self.use, args, kwargs), Geometry.of(tensor)
        with unrecorded():
            op(*args, **kwargs)
        storage, after = self.memory.find(tensor), Geometry.of(tensor)
        if before and 0 in before.shape and op is aten.resize_.default:
            self.memory.bind(tensor, self._call(aten.zeros.default, args[1:2], {}, [after])[0])
        elif storage and before and variant and variant.is_view:
            value = self._call(variant, *operands, [after])[0]
            storage.add_view(before, value)
            self._note_result(tensor, value)
        return tensor

    def _note_result(self, tensor: torch.Tensor, value: Ref) -> None:
        """Is called when a write or an in-place view has given the tensor a new value."""

    def _record_write(self, op: Op, args: Arguments, kwargs: Keywords) -> Any:
        args = inplace.with_defaults(op, args)
        named, variant = inplace.by_name(op, args, kwargs), inplace.functional_variant(op)
        targets = tensors_in(tuple(named.get(name) for name in inplace.written_names(op)))
        outs = [formal.name for formal in op._schema.arguments if formal.is_out]
        kept = {name: value for name, value in kwargs.items() if name not in outs}
        operands, keywords = mapped(torch.Tensor, self.use, args, kept)
        before = [(Geometry.of(x), self._full_value_before_write(x)) for x in targets]
        with unrecorded():
            results = op(*args, **kwargs)

        own = [x for x in tensors_in(results) if all(x is not target for target in targets)]
        geometries = [Geometry.of(x) for x in own + targets]
        if not variant or not all(x.geometry for x in leaves(Ref, operands, keywords)):
            values = self._call(op, operands, keywords, geometries)
        elif leaves(_SYMBOLS, operands, keywords):  # type: ignore[arg-type]
            values = self._call(variant, operands, keywords, geometries)
        else:
            if outs and any(x.name == "dtype" for x in variant._schema.arguments):
                keywords["dtype"] = keywords.get("dtype") or targets[0].dtype
            values = self._call(variant, operands, keywords, _results(variant, operands, keywords))
        for tensor, value in zip(own, values, strict=False):
            self._add_result(tensor, value, args)
        for tensor, value, (geometry, full) in zip(
            targets, values[len(own) :], before, strict=True
        ):
            storage, after = self.memory.find(tensor), Geometry.of(tensor)
            if value.geometry and after and value.geometry != after:
                value = _stored_as(value, after)
            if storage and full and geometry == after:
                self._write(tensor, storage, full, value)
                storage.written = values[0].call.time
                # What an op writes besides its results is a running statistic.
                storage.overwritten = storage.overwritten if own else storage.written
            else:
                self.memory.bind(tensor, value)
                self._note_result(tensor, value)
        return results

    def _full_value_before_write(self, tensor: torch.Tensor) -> Ref | None:
        storage = self.memory.find(tensor)
        return storage.contents if storage else None

    def _write(self, tensor: torch.Tensor, storage: Storage, full: Ref, value: Ref) -> None:
        if geometry := Geometry.of(tensor):
            storage.fill(storage.scatter(full, geometry, value, self.origin), {geometry: value})
        else:
            storage.fill(refusal(None, storage.root, self.origin, value))


def _results(op: Op, args: Arguments, kwargs: Keywords) -> list[Geometry | None]:
    with unrecorded(), torch._C._DisableAutocast():
        args, kwargs = mapped(Ref, lambda x: x.geometry and x.geometry.empty(), args, kwargs)
        return [Geometry.of(x) for x in tensors_in(op(*args, **kwargs))]


def _stored_as(value: Ref, geometry: Geometry) -> Ref:
    origin = value.call.origin
    if value.geometry and value.geometry.type == geometry.type:
        return Call(Marker.SAME, [value], {}, [geometry], origin).results[0]
    return Call(aten.copy.default, [value, value], {}, [geometry], origin).results[0]


def decompose(call: Call) -> tuple[list[Ref | None], list[Ref]] | None:
    """The results of an op's decomposition, and the checks in it. It runs on fake tensors."""
    if not (function := decompositions().get(call.op)):
        return None
    recorder = Recorder(call.origin)
    with dispatch.recording(recorder), torch.no_grad(), torch._C._DisableAutocast():
        args, kwargs = mapped(Ref, recorder.tensor, call.args, call.kwargs)
        results = function(*args, **kwargs)
        if results is NotImplemented:
            return None
        flat = results if isinstance(results, list | tuple) else [results]
        return [None if x is None else recorder.use(x) for x in flat], recorder.checks
