"""What an import takes as given of a model's modules, beside the values of the state."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from .hooks import Hook
from .surroundings import OF_EVERY_MODULE
from .unchanged import Contents, Properties, are_same

_PLAIN = {bool, int, float, str, type(None), torch.dtype}
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_CONTAINERS = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set", *_HOOKS)


class Settings:
    """The modules' plain attributes and tensors at one time, and apart from those their modes."""

    def __init__(self, roots: Mapping[str, nn.Module]) -> None:
        """`roots` maps prefixes to models."""
        self._roots = dict(roots)
        named = [x for prefix, root in roots.items() for x in root.named_modules(prefix=prefix)]
        self._modules = modules = [module for _, module in named]
        self.modes = tuple(module.training for module in modules)
        with torch._C.DisableTorchFunctionSubclass():
            self.values = {(path, key): x for path, module in named for key, x in _read(module)}
            parameters = [x for m in modules for x in m._parameters.values() if x is not None]
            hooks = [x._backward_hooks for x in parameters if x._backward_hooks is not None]
            constants = [x for m in modules for x in _constants(m) if not x.is_inference()]
        self._attributes = list(map(vars, modules))
        containers: list[Any] = [own.get(key) for own in self._attributes for key in _CONTAINERS]
        # A ScriptModule keeps its contents in C++.
        self._is_plain = all(isinstance(x, dict | set) for x in containers)
        self._parts = (
            Contents([*self._attributes, *containers, *hooks] if self._is_plain else []),
            Properties(parameters, "requires_grad", "dtype", "shape", "_backward_hooks"),
            Properties(constants, "_version"),
        )

    def are_current(self, roots: Mapping[str, nn.Module]) -> bool:
        """If not, the settings may still be equal to new ones."""
        return (
            self._is_plain
            and list(roots) == list(self._roots)
            and are_same(roots.values(), self._roots.values())
            and are_same(map(vars, self._modules), self._attributes)
            and all(part.hold() for part in self._parts)
        )


def _read(module: nn.Module) -> Iterator[tuple[str, Hashable]]:
    attributes = vars(module)
    for key in attributes.keys() - OF_EVERY_MODULE:
        if type(value := attributes[key]) in _PLAIN and value == value:
            yield key, value
        elif isinstance(value, torch.Tensor):
            yield key, (id(value), version(value))
    for key in _HOOKS:
        if hooks := [number for number, x in attributes[key].items() if type(x) is not Hook]:
            yield key, tuple(hooks)
    for key, x in module._parameters.items():
        if x is not None:
            yield key, (id(x), x.requires_grad, x.dtype, x.shape, *(x._backward_hooks or ()))
    for key, tensor in module._buffers.items():
        if tensor is not None:
            yield key, (id(tensor), key in module._non_persistent_buffers_set and version(tensor))


def _constants(module: nn.Module) -> Iterator[torch.Tensor]:
    """The tensors whose versions `_read` gives."""
    buffers = (x for key, x in module._buffers.items() if key in module._non_persistent_buffers_set)
    return (x for x in (*vars(module).values(), *buffers) if isinstance(x, torch.Tensor))


def version(tensor: torch.Tensor) -> int:
    """It changes with each write in place."""
    return 0 if tensor.is_inference() else tensor._version
