"""Keeps a model and its optimizers from showing older values than their trainer has."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ..errors import Error


def _ignore(*_: Any, **__: Any) -> None:
    """What a hook becomes in a copy of the model."""


class _Hook:
    def __init__(self, refresh: Callable[[], None], is_stale: Callable[[], bool]) -> None:
        self._refresh, self._is_stale = refresh, is_stale

    def __call__(self, *_: Any, **__: Any) -> None:
        self._refresh()

    def __reduce__(self) -> tuple[Any, ...]:
        # By now the copy has its weights, so it is too late to refresh them.
        if self._is_stale():
            raise Error("the model holds older weights than its trainer: call trainer.sync() first")
        return functools.partial, (_ignore,)


def watch_model(
    modules: Iterable[torch.nn.Module], refresh: Callable[[], None], is_stale: Callable[[], bool]
) -> list[RemovableHandle]:
    hook, handles = _Hook(refresh, is_stale), []
    for module in modules:
        if not isinstance(module, torch.jit.ScriptModule):
            handles.append(module.register_forward_pre_hook(hook, prepend=True))
            handles.append(module.register_state_dict_pre_hook(hook))
            handles.append(module._register_load_state_dict_pre_hook(hook))
    return handles


def watch_optimizers(
    optimizers: Iterable[torch.optim.Optimizer], refresh: Callable[[], None]
) -> list[RemovableHandle]:
    hook, handles = _Hook(refresh, lambda: False), []
    for optimizer in optimizers:
        handles.append(optimizer.register_state_dict_pre_hook(hook))
        handles.append(optimizer.register_load_state_dict_pre_hook(hook))
    return handles
