"""Traces the `step` of PyTorch optimizers into a program's `ap.optimizer`.

A step runs on fake tensors, on a copy of the optimizer's `tree`. Its tensors and the numbers that
it changes are state (`cells`), and its other numbers are settings that each call passes
(`scalars`). `paths` joins the first step and the later ones, and `update` writes the result.
"""

import collections
import gc
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch.optim import Optimizer

from ...errors import Error
from .. import dispatch
from ..failures import Refusal, explain_at
from .paths import Part, TooManyPaths, are_independent, trace_part
from .places import renamed
from .recorder import find_hooks, locate_in_step, step_location
from .runs import Runs
from .tree import Of, Tree, is_in_state, owner_of
from .update import Piece, Update

__all__ = ["Update", "trace_update"]


def trace_update(
    optimizers: Sequence[Optimizer], tensors: Mapping[str, torch.Tensor], trained: Collection[str]
) -> Update:
    """`tensors` are the model's, each under one name. The `trained` ones get a gradient."""
    dispatch.register_new_ops()
    names = {id(tensor): name for name, tensor in tensors.items()}
    update, collects = Update(), gc.isenabled()
    gc.disable()
    try:
        for optimizer in optimizers:
            _trace(update, Tree(optimizer, tensors, names), trained)
    finally:
        if collects:
            gc.enable()
    return update


def _trace(update: Update, tree: Tree, trained: Collection[str]) -> None:
    """A trace from empty state gives one program, whether or not the optimizer has run before."""
    eagerly = torch.compiler.set_stance("force_eager")
    with eagerly, dispatch.quietly(), torch.random.fork_rng(devices=[]):
        empty = tree.mapped(lambda _, leaf: leaf, with_state=False)
        has_state = any(map(is_in_state, tree.leaves()))
        try:
            runs, pieces = _trace_from(empty, trained)
            if not has_state or (
                all(_describes(piece, tree) for piece in pieces)
                and not _has_more_state(pieces, tree, trained)
            ):
                return update.add(tree, empty, runs, pieces)
        except Error:
            if not has_state:
                raise
        return update.add(tree, tree, *_trace_from(tree, trained))


def _has_more_state(pieces: list[Piece], tree: Tree, trained: Collection[str]) -> bool:
    """Whether the user has put something into the state that no step would."""
    made = {
        piece.path(path)
        for piece in pieces
        for path in (*(cell.path for cell in piece.part.cells), *piece.part.statics)
    }
    return any(
        is_in_state(path) and owner_of(path) in (None, *trained)
        for path, leaf in tree.leaves().items()
        if leaf is not None and path not in made
    )


def _describes(piece: Piece, tree: Tree) -> bool:
    """Whether each of its parameters has no state, or just that which the piece keeps."""
    expected = {piece.path(cell.path): cell for cell in piece.part.cells}
    statics = {piece.path(path): value for path, (value, _) in piece.part.statics.items()}
    for owner in set(filter(None, map(owner_of, expected))):
        own = {path: cell for path, cell in expected.items() if owner_of(path) == owner}
        held = {path: tree.get(path) for path in own}
        if all(leaf is None for leaf in held.values()):
            continue
        if any(
            leaf is None or tuple(getattr(leaf, "shape", ())) != own[path].type.shape
            for path, leaf in held.items()
        ) or any(tree.get(path) != x for path, x in statics.items() if owner_of(path) == owner):
            return False
    return True


def _trace_from(tree: Tree, trained: Collection[str]) -> tuple[Runs, list[Piece]]:
    kind = type(tree.root)
    runs = Runs(calls_pytorchs=any(map(_is_pytorchs, kind.__mro__)))
    groups = {
        tree.names[id(parameter)]: number
        for number, group in enumerate(tree.root.param_groups)
        for parameter in group["params"]
        if tree.names.get(id(parameter)) in trained
    }
    try:
        if _is_pytorchs(kind) and not find_hooks(tree.root):
            return runs, list(_trace_each_kind(runs, tree, groups))
        try:
            return runs, [Piece(trace_part(runs, tree, groups, watches=True))]
        except TooManyPaths:
            pieces = [Piece(trace_part(runs, tree, [name], watches=False)) for name in groups]
            if not are_independent(runs, tree, groups):
                raise
            return runs, pieces
    except (Exception, Refusal) as failure:
        raise _explain(failure, tree.root) from failure


def _is_pytorchs(kind: type) -> bool:
    """Those update each parameter by itself, except L-BFGS."""
    is_other = kind is Optimizer or kind is torch.optim.LBFGS
    return kind.__module__.startswith("torch.optim.") and not is_other


def _trace_each_kind(runs: Runs, tree: Tree, groups: Mapping[str, int]) -> Iterator[Piece]:
    """Traces one parameter for all that have its group, its type and its form of state."""
    states: dict[str | None, list[object]] = {}
    for path, leaf in tree.leaves().items():
        if owner := owner_of(path):
            form = (leaf.shape, leaf.dtype) if isinstance(leaf, torch.Tensor) else repr(leaf)
            states.setdefault(owner, []).append((renamed(path, owner, ""), form))
    parts: dict[object, tuple[str, Part]] = {}
    for name, group in groups.items():
        tensor = tree.tensors[name]
        key = group, tensor.shape, tensor.dtype, *states.get(name, ())
        if key not in parts:
            parts[key] = name, trace_part(runs, _alone(tree, name), [name], watches=False)
        yield Piece(parts[key][1], parts[key][0], name)


def _alone(tree: Tree, name: str) -> Tree:
    """A copy whose groups and state hold one parameter only."""
    own, tensor = tree.shallow(), tree.tensors[name]
    groups = [
        group | {"params": [x for x in group["params"] if x is tensor]}
        for group in own.get(("param_groups",))
    ]
    state = own.get(("state", Of(name)))
    own.put(("param_groups",), groups)
    own.put(("state",), collections.defaultdict(dict, {tensor: state} if state else {}))
    return own


def _explain(failure: BaseException, optimizer: Optimizer) -> Error:
    found = locate_in_step(list(traceback.walk_tb(failure.__traceback__))[::-1])
    place = getattr(failure, "place", None) or found
    return explain_at(
        place if place.file else step_location(optimizer),
        failure,
        f"the step of {type(optimizer).__name__}",
        "the optimizer's shapes depend on the values in a tensor",
    )
