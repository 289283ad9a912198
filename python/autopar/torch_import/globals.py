"""Declares the batch and the model's weights as the program's globals."""

from collections.abc import Collection, Mapping

import torch

from ..errors import Error
from . import syntax
from .ops.complex_numbers import Complex
from .syntax import TensorType
from .value import Value, constant, plain, refused


class Globals:
    """A weight is known by its identity, so a tied one is one global with several names."""

    def __init__(self, model: torch.nn.Module, batch: Mapping[str, torch.Tensor]) -> None:
        # Each item is a global's declaration, its attributes and its tensor.
        self._declared: list[tuple[str, list[str], torch.Tensor]] = []
        self._taken: set[str] = set()
        self._symbols: dict[int, str] = {}

        state = {**dict(model.named_parameters()), **model.state_dict(keep_vars=True)}
        tied: dict[int, list[str]] = {}
        for name, tensor in state.items():
            if isinstance(tensor, torch.Tensor):
                tied.setdefault(id(tensor), []).append(name)
        for identity, names in tied.items():
            tensor = state[names[0]]
            if isinstance(tensor, torch.nn.Parameter):
                kind = "parameter" if tensor.requires_grad else "frozen"
            else:
                kind = "buffer"
            self._symbols[identity] = self._declare(kind, names, tensor)
        self._inputs = {
            name: self._declare("input", [name], tensor) for name, tensor in batch.items()
        }

    def read_input(self, name: str, result: TensorType) -> Value:
        return plain(f"read {self._inputs[name]}", [], result)

    def read(self, name: str, tensor: torch.Tensor) -> Value | Complex:
        """Reads a weight. A tensor outside the state dictionary is a constant."""
        result = TensorType.of(tensor)
        if id(tensor) not in self._symbols:
            if tensor.is_complex() and not tensor.is_meta and tensor.numel():
                return Complex(constant(tensor.real), constant(tensor.imag.resolve_neg()))
            if flaw := result.flaw():
                return refused(result, f"the constant '{name}' {flaw}")
            if not tensor.is_meta:
                return constant(tensor)
            self._symbols[id(tensor)] = self._declare("constant", [name], tensor)
        return plain(f"read {self._symbols[id(tensor)]}", [], result)

    def symbol(self, key: int) -> str:
        """Returns the symbol of the tensor whose id is `key`."""
        return self._symbols[key]

    def declarations(self, trained: Collection[int], frozen: Collection[int] = ()) -> list[str]:
        """By id, PyTorch gives the `trained` parameters a gradient, and nothing uses those of the
        `frozen` ones."""
        lines = []
        for text, attributes, tensor in self._declared:
            if id(tensor) in frozen:
                text = text.replace("ap.global parameter", "ap.global frozen", 1)
            is_trained = text.startswith("ap.global parameter") and id(tensor) in trained
            listed = ", ".join(["has_gradient"] * is_trained + attributes)
            lines.append(f"{text} {{{listed}}}" if listed else text)
        return lines

    def _declare(self, kind: str, names: list[str], tensor: torch.Tensor) -> str:
        subject = f"{'parameter' if kind == 'frozen' else kind} '{names[0]}'"
        if torch.nn.parameter.is_lazy(tensor):
            raise Error(f"{subject} has no shape yet: run the model once before importing it")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise Error(f"{subject} is not a dense tensor")
        if flaw := TensorType.of(tensor).flaw():
            raise Error(f"{subject} {flaw}")
        name = names[0]
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        declaration = f"ap.global {kind} {syntax.symbol(name)} : {TensorType.of(tensor)}"
        attributes = [f"names = [{', '.join(map(syntax.string, names))}]"] * (names != [name])
        self._declared.append((declaration, attributes, tensor))
        return syntax.symbol(name)
