"""Decides which of an optimizer's leaves are state, which are settings, and which are fixed."""

import numbers
from typing import Any

import numpy
import torch
from torch._subclasses.fake_tensor import FakeTensor

from ..syntax import TensorType
from .places import Cell
from .recorder import update_type
from .scalars import Read, Scalar, Setting
from .tree import Path, Tree, is_in_state, owner_of

PLAIN = (numbers.Real, str, type(None), torch.dtype)


class Restart(BaseException):
    """A run has shown that a leaf is state, or has a wider type, so earlier runs do not hold."""


def is_number(leaf: Any) -> bool:
    if type(leaf) is numpy.ndarray:
        return not leaf.shape and leaf.dtype.kind in "iuf"
    return isinstance(leaf, numbers.Real) and not isinstance(leaf, bool)


def is_setting(path: Path, leaf: Any) -> bool:
    """Whether a leaf that is no cell is read before each step."""
    return (is_number(leaf) or isinstance(leaf, torch.Tensor)) and not is_in_state(path)


def _number_cell(path: Path, dtype: torch.dtype) -> Cell:
    return Cell(path, TensorType((), dtype), dtype, is_number=True)


class Cells:
    def __init__(self, *, counts_steps: bool) -> None:
        """With `counts_steps`, state called "step" is an integer, as the strategy's own optimizers
        keep it. Checkpoints then serve both."""
        self._counts_steps = counts_steps
        self._known: dict[Path, Cell] = {}

    def find(self, tree: Tree, path: Path, leaf: Any) -> Cell | None:
        is_scalar = type(leaf) is Scalar or is_number(leaf) or getattr(leaf, "shape", None) == ()
        if (known := self._known.get(path)) and is_scalar:
            self.reconcile(known, self._as_cell(tree, path, leaf))
            return known
        if isinstance(leaf, torch.Tensor):
            is_grouped = leaf.numel() == 1 and {"param_groups", "defaults"} & set(path)
            is_state = isinstance(leaf, FakeTensor) or known or not is_grouped
            is_state = is_state and id(leaf) not in tree.names
        elif type(leaf) is Setting:
            is_state = leaf.formula != Read(path)
        else:
            is_state = type(leaf) is Scalar or (is_number(leaf) and path[-1] == "step")
        return self._as_cell(tree, path, leaf) if is_state else None

    def _as_cell(self, tree: Tree, path: Path, leaf: Any) -> Cell:
        if type(leaf) is Scalar:
            return _number_cell(path, leaf.tensor.dtype)
        if not isinstance(leaf, torch.Tensor):
            is_whole = type(leaf) is not Setting and isinstance(leaf, numbers.Integral)
            return _number_cell(path, torch.int64 if is_whole else torch.float64)
        seen, owner = TensorType.of(leaf), owner_of(path)
        if not isinstance(leaf, FakeTensor) and leaf.itemsize == 2:
            weights = [tree.tensors[owner]] if owner else tree.tensors.values()
            seen = update_type(leaf) if any(x.dtype == leaf.dtype for x in weights) else seen
        counts = self._counts_steps and path[-1] == "step" and not seen.shape
        return Cell(path, seen, torch.int64 if counts else seen.dtype)

    def promote(self, tree: Tree, path: Path, leaf: Any) -> None:
        """Makes a leaf state from now on."""
        self._known[path] = self._as_cell(tree, path, leaf)

    def reconcile(self, first: Cell, second: Cell) -> bool:
        """Gives two forms of a scalar one type, and restarts unless both have it already. Returns
        whether they are alike."""
        if first == second or first.type.shape or second.type.shape:
            return first == second
        dtype = torch.promote_types(first.type.dtype, second.type.dtype)
        if first.is_number != second.is_number:
            tensor = second if first.is_number else first
            dtype = tensor.type.dtype if tensor.type.dtype.is_floating_point else dtype
        common = Cell(
            first.path, TensorType((), dtype), dtype, first.is_number and second.is_number
        )
        if self._known.get(first.path) != common:
            self._known[first.path] = common
            raise Restart
        return True
