"""Keeps a model and its optimizers from showing older values than their trainer has."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle


def _ignore(*_: Any, **__: Any) -> None:
    """What a hook becomes in a copy of the model."""


class Hook:
    def __init__(self, refresh: Callable[[], None]) -> None:
        self._refresh = refresh

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *_: Any, **__: Any) -> None:
        self._refresh()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (_ignore,)


def watch_model(
    modules: Iterable[torch.nn.Module], refresh: Callable[[], None]
) -> list[RemovableHandle]:
    """These also cover the uses that `guards` cannot see, such as a C++ extension's."""
    hook, handles = Hook(refresh), []
    for module in modules:
        if not isinstance(module, torch.jit.ScriptModule):
            handles.append(module.register_forward_pre_hook(hook, prepend=True))
            handles.append(module.register_state_dict_pre_hook(hook))
            handles.append(module._register_load_state_dict_pre_hook(hook))
    return handles


def watch_optimizers(
    optimizers: Iterable[torch.optim.Optimizer], refresh: Callable[[], None]
) -> list[RemovableHandle]:
    hook, handles = Hook(refresh), []
    for optimizer in optimizers:
        # A wrapper may never have called `Optimizer.__init__`.
        if "_optimizer_state_dict_pre_hooks" in vars(optimizer):
            handles.append(optimizer.register_state_dict_pre_hook(hook))
            handles.append(optimizer.register_load_state_dict_pre_hook(hook))
    return handles
