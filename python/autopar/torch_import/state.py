"""Finds what a run of the model leaves for the next one in tensors."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch

from .dispatch import eagerly
from .failures import Refusal
from .memory import Storage, storage_of
from .model_recorder import ModelRecorder
from .snapshot import Snapshot
from .tape import GRADIENT, STATE, UNLOADED, Call, Marker, Origin, Ref, ancestry, refusal


def carried_tensor(name: str | None) -> str:
    return (
        f"the model carries a tensor from step to step{f' in {name!r}' if name else ''}, which is "
        "not a persistent buffer: make it one with register_buffer"
    )


class State:
    """The parameters and persistent buffers."""

    def __init__(self, model: torch.nn.Module) -> None:
        named = {**model.state_dict(keep_vars=True), **dict(model.named_parameters())}
        # By id, each tensor and its first name.
        self.tensors = {id(x): x for x in named.values() if isinstance(x, torch.Tensor)}
        self.names = {id(x): name for name, x in reversed(named.items()) if id(x) in self.tensors}
        # By id, those that require a gradient at first.
        self.trainable = {key for key, x in self.tensors.items() if x.requires_grad}
        self._slots: list[tuple[dict[str, Any], str, torch.Tensor]] = [
            (store, key, tensor)
            for module in model.modules()
            for store in (module._parameters, module._buffers)
            for key, tensor in store.items()
            if tensor is not None and id(tensor) in self.tensors
        ]

    def assigned(self) -> list[int]:
        """Returns the ids of the current tensors, which change when the model assigns one."""
        return [id(dict(store.items()).get(key)) for store, key, _ in self._slots]

    def take_writes(self, recorder: ModelRecorder) -> list[tuple[torch.Tensor, Ref]]:
        """Returns the new values of the state, and undoes the model's assignments to it."""
        current = {key: recorder.stand_ins.find(own) for key, own in self.tensors.items()}
        for store, attribute, own in self._slots:
            if (new := dict(store.items()).get(attribute)) is own:
                continue
            store[attribute] = own
            if new is None or isinstance(own, torch.nn.Parameter):
                raise Refusal(
                    f"the model replaces '{self.names[id(own)]}' as it runs: write to it in place"
                )
            current[id(own)] = recorder.stand_in(new)
        first = {id(own): value for own, _, value in recorder.stand_ins.all()}
        writes, holders = [], dict[Storage | None, torch.Tensor]()
        for key, tensor in current.items():
            if tensor is None:
                continue
            own, value = self.tensors[key], recorder.read(tensor)
            other = holders.setdefault(recorder.memory.find(tensor), own)
            if other is not own and any(_changes(x, first) for x in (own, other)):
                names = (self.names[id(x)] for x in (own, other))
                reason = "the model makes '{}' and '{}' share a storage: assign a clone()"
                raise Refusal(reason.format(*names), recorder.origin.location)
            if key not in first or value not in (first[key], first[key].stopped):
                self._check_write(own, tensor, value)
                writes.append((own, value))
        return writes

    def _check_write(self, own: torch.Tensor, new: torch.Tensor, value: Ref) -> None:
        name, place = self.names[id(own)], value.call.origin.location
        if (new.shape, new.dtype) != (own.shape, own.dtype):
            reason = f"the model gives '{name}' another shape or type, but state is static"
            raise Refusal(reason, place)
        if value.depends & GRADIENT:
            raise Refusal(
                f"a gradient hook or custom backward pass writes a gradient to '{name}', but only "
                "the forward pass may write state",
                place,
            )

    def refuse_shared_storage(self, recorder: ModelRecorder, changed: Iterable[int]) -> None:
        """Each tensor of a program has its own memory, so one would miss the other's changes."""
        used = {id(own): (own, value) for own, _, value in recorder.stand_ins.all()}
        tensors, changed = self.tensors | {key: x for key, (x, _) in used.items()}, set(changed)
        with eagerly():
            for pair in _overlapping(tensors.values()):
                if any(id(x) in changed for x in pair):
                    first, second = (recorder.stand_ins.name(x) or "a constant" for x in pair)
                    user = next(used[id(x)][1] for x in pair[::-1] if id(x) in used)
                    raise Refusal(
                        f"'{first}' and '{second}' are two tensors that share one storage, and "
                        "training changes it: tie them as one, as in `b.weight = a.weight`, take "
                        "views in the forward pass, or give one a clone()",
                        user.call.origin.location,
                    )


def _changes(own: torch.Tensor, first: dict[int, Ref]) -> bool:
    """Whether the tensor changes in place, so that one on its storage would too."""
    return own.requires_grad or isinstance(own, torch.nn.Parameter) or id(own) in first


def _overlapping(tensors: Iterable[torch.Tensor]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    groups: dict[int, list[torch.Tensor]] = {}
    for tensor in tensors:
        if type(tensor.data) is torch.Tensor and tensor.layout == torch.strided and tensor.numel():
            groups.setdefault(storage_of(tensor), []).append(tensor)
    for group in groups.values():
        spans = [(x, _span(x)) for x in group]
        for (a, span), (b, other) in itertools.combinations(spans, 2):
            start, stop = min(span.start, other.start), max(span.stop, other.stop)
            if stop - start < len(span) + len(other):
                taken = torch.zeros(stop - start, dtype=torch.bool, device="cpu")
                _bytes_of(a, taken, start).fill_(True)
                if _bytes_of(b, taken, start).any():
                    yield a, b


def _span(x: torch.Tensor) -> range:
    first = int(x.storage_offset())
    last = first + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return range(first * x.itemsize, (last + 1) * x.itemsize)


def _bytes_of(x: torch.Tensor, flags: torch.Tensor, start: int) -> torch.Tensor:
    strides = [step * x.itemsize for step in x.stride()]
    return flags.as_strided([*x.shape, x.itemsize], [*strides, 1], _span(x).start - start)


def expire(
    recorder: ModelRecorder, before: Snapshot, after: Snapshot, changing: Collection[int]
) -> list[str]:
    """Makes the next run refuse all that this one computed from what changes between steps.

    Returns the names of the model's other tensors that it changed.
    """
    names: dict[Storage | None, str] = {}
    for name, tensor in after.tensors.values():
        if (stand_in := recorder.stand_ins.find(tensor)) is not None:
            names.setdefault(recorder.memory.find(stand_in), name)
    changed = []
    for own, stand_in, first in recorder.stand_ins.all():
        is_kept = id(own) in after.tensors and recorder.memory.read(stand_in, Origin()) is first
        if id(own) in before.tensors and not is_kept:
            changed.append(before.tensors[id(own)][0])
            # Which way Python went would be another in some later step.
            if origin := recorder.known.consulted.get(id(own)):
                raise Refusal(carried_tensor(changed[-1]), origin.location)
    storages = recorder.memory.storages()
    is_fixed: dict[Call, bool] = {}
    of_state = (x.contents for x in storages if not x.contents.depends & ~(STATE | UNLOADED))
    for call in ancestry(of_state, lambda _: False):
        is_changing = call.op is Marker.READ and id(call.args[1]) in changing
        is_fixed[call] = not is_changing and all(is_fixed[x.call] for x in call.operands)
    for storage in storages:
        if not is_fixed.get(storage.contents.call):
            storage.fill(refusal(carried_tensor(names.get(storage)), storage.root, Origin()))
    return changed
