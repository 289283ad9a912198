"""Runs initialisers on stand-ins for a model's tensors, and leaves the model as it was."""

import contextlib
import hashlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .initializers import Initializer
from .lazy import meta_like, plainly
from .modules import is_transformers_model, slots_of, without_adapters


class StandIns:
    """Each tensor goes by one name. That of a tied tensor is the one that the others follow."""

    def __init__(self, model: nn.Module) -> None:
        followers = _tied_followers(model)
        slots = sorted(slots_of(model), key=lambda slot: (id(slot[1]), slot[2]) in followers)
        self.names: dict[int, str] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        # By the id of a module's dictionary and a key in it.
        self._slots: dict[tuple[int, str], str] = {}
        # What a slot holds until it is tied to another's tensor.
        self._untied: dict[tuple[int, str], torch.Tensor] = {}
        for path, store, key in slots:
            name = self._slots[id(store), key] = self.names.setdefault(id(store[key]), path)
            self.tensors[name] = store[key]
            if name != path:
                self._untied[id(store), key] = self.wrap(name, meta_like(store[key]))
        self.on_meta = {name: self.wrap(name, meta_like(x)) for name, x in self.tensors.items()}

    def wrap(self, name: str, values: torch.Tensor) -> torch.Tensor:
        own = self.tensors[name]
        return nn.Parameter(values, own.requires_grad) if isinstance(own, nn.Parameter) else values

    def below(self, module: nn.Module, recurse: bool = True) -> set[str]:
        slots = [
            slot
            for slot in slots_of(module)
            if recurse or "." not in slot[0] or slot[0].startswith("parametrizations.")
        ]
        return {name for _, store, key in slots if (name := self._slots.get((id(store), key)))}

    def run(self, initializer: Initializer, tensors: Mapping[str, torch.Tensor], seed: str) -> bool:
        """Returns whether the initialiser looked at any tensor.

        An assignment to one of the tensors, or to its `data`, becomes a copy into it.
        """
        with _restoring(initializer.module), _seeded(seed), plainly():
            placed = []
            for _, store, key in slots_of(initializer.module):
                if name := self._slots.get((id(store), key)):
                    untied = self._untied.get((id(store), key))
                    is_tied = untied is None or initializer.is_after_tying
                    store[key] = tensors[name] if is_tied else untied
                    placed.append((store, key, store[key]))
            with _TensorCalls() as calls:
                initializer.call()
                for store, key, tensor in placed:
                    if store.get(key) is not tensor and store.get(key) is not None:
                        tensor.copy_(store[key])
        return bool(calls.count)


class _TensorCalls(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += any(isinstance(x, torch.Tensor) for x in tree_leaves((args, kwargs)))
        if func == torch.Tensor.data.__set__ and args[0].shape == args[1].shape:  # type: ignore[attr-defined]
            args[0].copy_(args[1])
            return None
        return func(*args, **(kwargs or {}))


def _tied_followers(model: nn.Module) -> set[tuple[int, str]]:
    followers = set()
    for module in without_adapters(model).modules():
        if is_transformers_model(module):
            tied = getattr(module, "all_tied_weights_keys", {})
            followers |= {(id(store), key) for name, store, key in slots_of(module) if name in tied}
    return followers


@contextlib.contextmanager
def _restoring(root: nn.Module) -> Iterator[None]:
    saved: list[tuple[Any, Any]] = [
        (store, store.copy())
        for module in root.modules()
        for store in (
            vars(module),
            module._parameters,
            module._buffers,
            module._modules,
            module._non_persistent_buffers_set,
        )
    ]
    try:
        yield
    finally:
        for store, contents in saved:
            store.clear()
            store.update(contents)


@contextlib.contextmanager
def _seeded(text: str) -> Iterator[None]:
    """Seeds the global generators of PyTorch, NumPy and Python, and then puts them back."""
    seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])
    states = torch.get_rng_state(), numpy.random.get_state(), random.getstate()
    torch.default_generator.manual_seed(seed)
    numpy.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        numpy.random.set_state(states[1])
        random.setstate(states[2])
