"""Pads batches to a few shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..errors import Error, describe_type
from ..local_batches import Shapes, row_inputs, with_rows
from ..row_split import RowSplit

_SHORTEST = 8
# From here on, there is a length half-way between two powers of two.
_FINER_FROM = 64


def _bucket(size: int, least: int, finer_from: int) -> int:
    power = max(1 << max(size - 1, 0).bit_length(), least)
    return power * 3 // 4 if power > finer_from and size <= power * 3 // 4 else power


class Checked(dict[str, Any]):
    """Values that the loss is known to ignore."""


class Padder:
    def __init__(self, values: object, model: torch.nn.Module) -> None:
        if not isinstance(values, Mapping | None):
            raise Error(f"pad must map inputs' names to numbers, but is {describe_type(values)}")
        self.values: dict[str, Any] = dict(values or {})
        self.is_checked = isinstance(values, Checked)
        for name, value in self.values.items():
            if not isinstance(value, int | float):
                raise Error(f"pad['{name}'] must be a number, but is {describe_type(value)}")
        positions = getattr(getattr(model, "config", None), "max_position_embeddings", None)
        self._longest = positions if isinstance(positions, int) else 0
        # By input and dimension, the one size so far, or None once it has varied.
        self._sizes: dict[tuple[str, int], int | None] = {}
        # For training and for evaluation, the number of rows that goes with each set of lengths.
        self._rows: dict[bool, dict[object, int]] = {True: {}, False: {}}

    def choose(self, parts: Sequence[Shapes], split: RowSplit, *, trains: bool) -> list[Shapes]:
        """The shapes to which the parts of a batch are padded. A length is rounded up only once it
        has varied, so a dimension of features never is."""
        if trains and not self._rows[True]:
            for name in self.values.keys() - parts[0].keys():
                raise Error(f"pad names '{name}', but the batch has only {', '.join(parts[0])}")
        named = [name for name in parts[0] if name in self.values and parts[0][name]]
        if not named:
            return list(parts)
        lengths = {name: self._lengths(name, [part[name] for part in parts]) for name in named}
        padded = [part | {x: (part[x][0], *lengths[x]) for x in named} for part in parts]
        for part, chosen in zip(parts, padded, strict=True):
            _require_all_alike(part, chosen, named)

        names = row_inputs(parts)
        counts = [{part[name][0] for name in names} for part in parts]
        if not set(names) <= set(named) or any(len(each) != 1 for each in counts):
            self._rows[trains][None] = 0
            return padded
        needed = split.measure([max(each) for each in counts])
        rows = split.deal(self._choose_rows(needed, tuple(lengths.items()), trains))
        return [with_rows(part, names, own) for part, own in zip(padded, rows, strict=True)]

    def _lengths(self, name: str, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        lengths = []
        for dim, sizes in enumerate(list(zip(*shapes, strict=True))[1:]):
            size = max(sizes)
            if {self._sizes.setdefault((name, dim), size), *sizes} != {size}:
                self._sizes[name, dim], bucket = None, _bucket(size, _SHORTEST, _FINER_FROM)
                size = self._longest if size <= self._longest < bucket else bucket
            lengths.append(size)
        return tuple(lengths)

    def _choose_rows(self, rows: int, lengths: object, trains: bool) -> int:
        known = self._rows[trains]
        most = max(known.values(), default=0)
        if known.get(lengths, 0) < rows:
            # Batches of a fixed number of tokens have fewer rows the longer they are.
            is_first_or_full = not known or 3 * most <= 4 * rows <= 4 * most
            has_grown = len(set(known.values())) > 1 or rows < most
            known[lengths] = (
                max(rows, most) if is_first_or_full or not has_grown else _bucket(rows, 1, 2)
            )
        return known[lengths]

    def pad(self, batch: Mapping[str, torch.Tensor], shapes: Shapes) -> dict[str, torch.Tensor]:
        padded = dict(batch)
        for name, tensor in batch.items():
            if tensor.shape != shapes[name]:
                value = self.values[name]
                if not tensor.is_floating_point() and tensor.new_tensor(0).fill_(value) != value:
                    raise Error(f"pad['{name}'] is {value}, which {tensor.dtype} cannot hold")
                padded[name] = tensor.new_full(shapes[name], value)
                padded[name][tuple(map(slice, tensor.shape))] = tensor
        return padded


def _require_all_alike(given: Shapes, padded: Shapes, named: list[str]) -> None:
    for name in named:
        for other, shape in given.items():
            if shape == given[name] != padded[name] and other not in named:
                raise Error(
                    f"pad lengthens '{name}', but has no value for '{other}', which is as long"
                )
