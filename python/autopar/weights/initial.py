"""Computes the initial value of one tensor of a model, while the others stay on the meta device.

A dry run of all initialisers finds the calls that matter to each tensor, and the tensors computed
from one another. Those form a group, which gets memory and is seeded as one, so a tensor's values
do not depend on which tensors are asked for.
"""

import functools
import math
from collections.abc import Hashable, Mapping

import torch
from torch import nn

from ..errors import Error
from .flow import Flow, connected
from .initializers import Init, list_initializers
from .lazy import Lazy, held, meta_like
from .stand_ins import StandIns

UNSET = "no initialiser sets all of its elements"


class InitialValues:
    def __init__(self, model: nn.Module, init: Init | None, seed: int) -> None:
        self._initializers = list_initializers(model, init)
        self._stand_ins, self._seed = StandIns(model), seed
        # For each tensor, the positions of the initialisers that may set it.
        self._setters: dict[str, list[int]] = {name: [] for name in self._stand_ins.tensors}
        # For a tensor that is surely set, the position of the last initialiser that replaces it.
        self._replaced_by: dict[str, int] = {}
        self._groups = {name: group for group in self._dry_run() for name in group}

    def related(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """The other tensors of its group."""
        name = self._stand_ins.names.get(id(tensor), "")
        return [self._stand_ins.tensors[x] for x in self._groups.get(name, []) if x != name]

    def open(self, tensor: torch.Tensor, given: Mapping[int, Lazy]) -> Lazy | str:
        """Returns the reason if there is no value. `given` has, by id, the tensors with values."""
        if (name := self._stand_ins.names.get(id(tensor))) is None:
            return UNSET
        make = functools.partial(self._compute, name, given)
        if name not in self._replaced_by or len(self._groups[name]) > 1:
            try:
                if tensor.is_floating_point() or tensor.is_complex():
                    is_set = not make(math.nan).isnan().any()
                else:
                    is_set = torch.equal(make(0), make(1))
            except Error as error:
                return str(error)
            if not is_set:
                return UNSET
        return Lazy(meta_like(tensor), make)

    def _dry_run(self) -> list[list[str]]:
        stand_ins = self._stand_ins
        flow = Flow(stand_ins.on_meta)
        links: dict[str, set[Hashable]] = {name: set() for name in stand_ins.tensors}
        for position, initializer in enumerate(self._initializers):
            if not (below := stand_ins.below(initializer.module)):
                continue
            flow.start_over()
            try:
                with flow:
                    if not stand_ins.run(initializer, stand_ins.on_meta, ""):
                        continue
            except Exception:
                # It may need values. Whether it fails with those too shows in a real run.
                for name in flow.read | stand_ins.below(initializer.module, recurse=False):
                    links[name].add(position)
                for name in below:
                    self._replaced_by.pop(name, None)
            else:
                self._replaced_by |= dict.fromkeys(flow.replaced, position)
            # Some initialisers, such as trunc_normal_, do nothing on the meta device.
            for name in below:
                self._setters[name].append(position)
        return connected({n: links[n] | flow.origins(x) for n, x in stand_ins.on_meta.items()})

    def _compute(
        self, name: str, given: Mapping[int, Lazy], fill: float | None = None
    ) -> torch.Tensor:
        stand_ins, group = self._stand_ins, self._groups[name]
        members = set(group)
        while True:
            frozen = {x for x in members - {name} if id(stand_ins.tensors[x]) in given}
            real = {x: self._allocate(x, given if x in frozen else {}, fill) for x in members}
            tensors = stand_ins.on_meta | real
            first = self._replaced_by.get(name, 0) if len(members) == 1 else 0
            positions = {at for x in members - frozen for at in self._setters[x] if at >= first}
            flow = Flow(tensors, frozen)
            for initializer in (self._initializers[at] for at in sorted(positions)):
                flow.start_over()
                try:
                    with flow:
                        seed = f"{self._seed} {group[0]} {initializer.label}"
                        stand_ins.run(initializer, tensors, seed)
                except Exception as error:
                    # It may have asked for the values, or the device, of a tensor without memory.
                    needed = flow.read | stand_ins.below(initializer.module, recurse=False)
                    if needed <= members:
                        raise Error(
                            f"{initializer.label} raised {type(error).__name__}: {error}"
                        ) from error
                    members |= needed
                    break
            else:
                return real[name].detach()

    def _allocate(self, name: str, given: Mapping[int, Lazy], fill: float | None) -> torch.Tensor:
        own = self._stand_ins.tensors[name]
        if id(own) in given:
            return self._stand_ins.wrap(name, given[id(own)].make().to("cpu", own.dtype, copy=True))
        values = torch.empty(own.shape, dtype=own.dtype, device="cpu")
        if fill is not None:
            values.fill_(fill if own.is_floating_point() or not math.isnan(fill) else 0)
        return self._stand_ins.wrap(name, values)


def real_tensors(model: nn.Module) -> dict[int, Lazy]:
    """By id, the parameters and buffers that are not on the meta device."""
    return {id(x): held(x) for x in (*model.parameters(), *model.buffers()) if not x.is_meta}
