"""Imports the user's model, together with the other models and parameters that training uses."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

from ..errors import Error
from ..torch_import import Imported, import_model
from ..torch_import.arguments import bare_model
from ..torch_import.globals import Globals
from ..torch_import.printer import Entry
from ..torch_import.runs import LossFunction
from ..weights import computed_buffers
from ..weights.modules import names_by_id, state_of
from . import guards
from .optimizer_state import OptimizerState
from .settings import Settings
from .surroundings import Surroundings


class _Found(BaseException):
    def __init__(self, module: nn.Module) -> None:
        self.module = module


class _Whole(nn.Module):
    """The model's own children and tensors under their own names, and others beside them."""

    def __init__(self, model: nn.Module, others: Mapping[str, nn.Module | torch.Tensor]) -> None:
        super().__init__()
        modules = {name: x for name, x in others.items() if isinstance(x, nn.Module)}
        vars(self).update(
            _modules=model._modules | modules,
            _parameters=model._parameters | {k: x for k, x in others.items() if k not in modules},
            _buffers=model._buffers,
            _non_persistent_buffers_set=model._non_persistent_buffers_set,
            _root=model,
            training=model.training,
        )

    def train(self, mode: bool = True) -> Self:
        vars(self)["_root"].train(mode)
        return super().train(mode)


class Programs:
    def __init__(
        self, model: object, loss: LossFunction | None, optimizers: OptimizerState, init: Any
    ) -> None:
        self.model, self._loss, self._optimizers = bare_model(model), loss, optimizers
        self._init = init
        # The modules that the loss calls, and the parameters that only an optimizer has.
        self._others: dict[str, nn.Module | torch.Tensor] = {}
        self._settings: Settings | None = None
        own = set(map(id, self.model.parameters()))
        if not any(id(parameter) in own for parameter in optimizers.parameters()):
            raise Error("the optimizer has none of the model's parameters: make it from this model")

    def whole(self) -> nn.Module:
        whole = _Whole(self.model, self._others) if self._others else self.model
        known = set(map(id, whole.parameters()))
        if foreign := [x for x in self._optimizers.parameters() if id(x) not in known]:
            for tensor in foreign:
                self._add("other_parameter", tensor)
            return _Whole(self.model, self._others)
        return whole

    def _add(self, kind: str, other: nn.Module | torch.Tensor) -> None:
        count = sum(name.startswith(kind) for name in self._others)
        self._others[kind + f"_{count + 1}" * bool(count)] = other

    def tensors(self) -> dict[str, torch.Tensor]:
        """The parameters and persistent buffers, each under the first of its names."""
        with guards.lifted():
            whole = self.whole()
            state = dict(whole.named_parameters()) | state_of(whole)
        return {name: state[name] for name, *_ in names_by_id(state).values()}

    def import_(self, batch: Mapping[str, torch.Tensor], outputs: Sequence[str]) -> Imported:
        def loss(_: Any, given: dict[str, torch.Tensor]) -> Any:
            return self._loss(self.model, given) if self._loss else self.model(**given)

        while True:
            whole = self.whole()
            is_plain = whole is self.model
            if not is_plain and not self._loss:
                vars(whole)["forward"] = self.model
            try:
                with (
                    guards.lifted(),
                    torch.autocast("cpu", enabled=False),
                    torch._C._DisableAutocast(),
                    computed_buffers(self.model, self._init, 0),
                    _finding_other_models([self.model, *self._other_models().values()]),
                ):
                    return import_model(
                        whole, batch, loss if self._loss and not is_plain else self._loss, outputs
                    )
            except _Found as found:
                if any(x.is_meta for x in found.module.parameters()):
                    raise Error(
                        f"the loss calls a {type(found.module).__name__} on the meta device, which "
                        "has no weights: load it, or make it a part of the model"
                    ) from None
                # Those of its parameters that an optimizer has are no longer loose.
                self._others = dict(self._other_models())
                self._add("other_model", found.module)

    def _other_models(self) -> dict[str, nn.Module]:
        return {name: x for name, x in self._others.items() if isinstance(x, nn.Module)}

    def surroundings(self) -> Surroundings:
        """What else an import depends on."""
        models = {"": self.model} | self._other_models()
        known = [x for each in models.values() for x in each.modules()]
        return Surroundings(
            {"loss": getattr(self._loss, "users_code", self._loss)} | models,
            {},
            set(map(id, [*known, *self.tensors().values()])),
        )

    def weights_only(self) -> Imported:
        """A program that holds the state and computes nothing."""
        with guards.lifted():
            return Imported(Globals(self.whole(), {}), [Entry("evaluate")])

    def settings(self) -> tuple[dict[tuple[str, str], Hashable], tuple[bool, ...]]:
        """What an import depends on, beside the batch: the modules' plain attributes and tensors,
        and apart from those their modes."""
        roots = {"": self.model} | self._other_models()
        if not self._settings or not self._settings.are_current(roots):
            self._settings = Settings(roots)
        return self._settings.values, self._settings.modes


@contextlib.contextmanager
def _finding_other_models(models: Sequence[nn.Module]) -> Iterator[None]:
    """Ends an import at the first module with weights that are not those of the models."""
    known, thread = {id(x) for each in models for x in each.parameters()}, threading.get_ident()
    modules = {id(x) for each in models for x in each.modules()}

    def notice(module: nn.Module, _: Any) -> None:
        is_new = id(module) not in modules and not isinstance(module, _Whole)
        if is_new and threading.get_ident() == thread:
            weights = (x for x in module.parameters() if not isinstance(x, FakeTensor))
            if any(id(weight) not in known for weight in weights):
                raise _Found(module)

    with nn.modules.module.register_module_forward_pre_hook(notice):
        yield
