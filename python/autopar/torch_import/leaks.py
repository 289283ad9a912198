"""Gives values to the fake tensors that outlive an import, as in a `functools.lru_cache`."""

import weakref

import torch

from .known import KnownValues
from .memory import Memory
from .tape import Origin, Ref


class Leaks:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._tensors: list[weakref.ref[torch.Tensor]] = []

    def watch(self, tensor: torch.Tensor, value: Ref) -> None:
        """A cache can only hold what depends on neither the batch nor the state."""
        if not value.depends:
            self._tensors.append(weakref.ref(tensor))

    def mend(self) -> None:
        """Makes the surviving fake tensors real. Tracing must hold no tensor any more."""
        alive = {id(x): x for held in self._tensors if (x := held()) is not None}
        known = KnownValues()
        for tensor in alive.values():
            if not (value := self._memory.read(tensor, Origin())).depends:
                real = known.compute(torch.clone, [value], {}, Origin())
                # torch.utils.swap_tensors refuses, since the fake mode has a weak reference.
                torch._C._swap_tensor_impl(tensor, real)
                tensor.__class__, real.__class__ = real.__class__, tensor.__class__
                tensor.__dict__, real.__dict__ = real.__dict__, tensor.__dict__
