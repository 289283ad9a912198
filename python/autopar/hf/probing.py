"""Finds out, on a few tokens in eager PyTorch, how batches may change without changing the loss."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.utils import _pytree as pytree

from .objective import Batch, Objective

IGNORED = -100
_LENGTH = 16
_MASKS = ("attention_mask", "decoder_attention_mask")


class Freedoms(NamedTuple):
    # The values with which inputs may be padded.
    pad: dict[str, float]
    # The loss of joined batches is the "sum" or the "mean" of theirs, or neither.
    reduction: str | None


def find_freedoms(
    model: torch.nn.Module, objective: Objective, batch: Batch, *, joins: bool, is_own_loss: bool
) -> Freedoms:
    """With `is_own_loss`, transformers wrote the loss. Only with `joins` is a reduction sought."""
    pad: dict[str, float] = {}
    reduction = None
    if any(_mixes_positions(module) for module in model.modules()):
        return Freedoms(pad, reduction)
    values = _pad_values(model, batch)
    sample, probe = _sample(model, batch, values), _Probe(model, objective)
    with _without_effects(model):
        # A model that fails on the sample takes its batches as they are. If it is at fault, the
        # import says why.
        with contextlib.suppress(Exception):
            pad = next((x for x in _candidates(values) if probe.ignores(sample, x)), {})
        with contextlib.suppress(Exception):
            reduction = probe.reduction(sample, is_own_loss=is_own_loss) if joins else None
    return Freedoms(pad, reduction)


def _mixes_positions(module: torch.nn.Module) -> bool:
    """In training only, where the probe does not look, these depend on the batch's shape."""
    is_norm = isinstance(module, torch.nn.modules.batchnorm._NormBase)
    return is_norm or hasattr(module, "neftune_noise_alpha")


def _pad_values(model: torch.nn.Module, batch: Batch) -> dict[str, float]:
    token = getattr(getattr(model, "config", None), "pad_token_id", None)
    token = token if isinstance(token, int) and token >= 0 else 0
    values = dict.fromkeys(("input_ids", "decoder_input_ids"), token)
    values |= dict.fromkeys((*_MASKS, "token_type_ids"), 0)
    values |= dict.fromkeys(("labels", "shift_labels"), IGNORED)
    return {
        name: value
        for name, value in values.items()
        if name in batch and batch[name].dim() == 2 and not batch[name].is_floating_point()
    }


def _candidates(values: dict[str, float]) -> list[dict[str, float]]:
    """Labels of two dimensions may be a row's classes, which have nothing to do with its length."""
    return [x for x in (values, {k: v for k, v in values.items() if k != "labels"}) if x]


def _sample(model: torch.nn.Module, batch: Batch, values: dict[str, float]) -> Batch:
    """Two short rows in which every position counts."""
    positions = getattr(getattr(model, "config", None), "max_position_embeddings", None)
    length = min(_LENGTH, positions // 3) if isinstance(positions, int) else _LENGTH
    sample = {k: x[[0, -1]] if x.dim() and len(x) else x for k, x in batch.items()}
    for name in values:
        cut = sample[name][:, :length].clamp(min=0)
        sample[name] = torch.ones_like(cut) if name in _MASKS else cut
    return sample


@contextlib.contextmanager
def _without_effects(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            model.eval()
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


class _Probe:
    def __init__(self, model: torch.nn.Module, objective: Objective) -> None:
        self._model, self._objective = model, objective
        self._device = next(model.parameters()).device
        is_narrow = any(x.itemsize < 4 for x in model.parameters())
        self._tolerance = 2e-2 if is_narrow else 2e-5

    def _run(self, batch: Batch) -> list[torch.Tensor]:
        """The loss, and then all that the model returns."""
        seen: list[Any] = []
        moved = {name: x.to(self._device, copy=True) for name, x in batch.items()}
        with self._model.register_forward_hook(lambda _, __, outputs: seen.append(outputs)):
            loss = self._objective.compute(self._model, moved)[0]
        return [loss, *filter(torch.is_tensor, pytree.tree_leaves(seen))]

    def ignores(self, sample: Batch, values: dict[str, float]) -> bool:
        """Rows are padded too if every input has a value, as `parallelize` does."""
        rows = int(all(name in values for name, x in sample.items() if x.dim()))
        padded = sample | {
            name: functional.pad(sample[name], (0, sample[name].shape[1], 0, rows), value=value)
            for name, value in values.items()
        }
        if any(
            x.shape == sample[k].shape for k in values for n, x in sample.items() if n not in values
        ):
            return False
        try:
            pairs = list(zip(self._run(sample), self._run(padded), strict=True))
        except (RuntimeError, ValueError, IndexError):
            return False
        return all(self._agree(bare, got[tuple(map(slice, bare.shape))]) for bare, got in pairs)

    def _agree(self, wanted: torch.Tensor, got: torch.Tensor) -> bool:
        return bool((wanted - got).abs().max() <= self._tolerance * wanted.abs().max())

    def reduction(self, sample: Batch, *, is_own_loss: bool) -> str | None:
        both = float(self._run(sample)[0])
        rows = ({k: x[n : n + 1] if x.dim() else x for k, x in sample.items()} for n in (0, 1))
        total = sum(float(self._run(row)[0]) for row in rows)
        if both and math.isclose(both, total, rel_tol=self._tolerance):
            return "sum"
        # Two rows cannot tell a plain mean from one that weighs classes or counts tokens.
        is_plain = is_own_loss and "labels" in sample and sample["labels"].dim() == 1
        return (
            "mean" if is_plain and math.isclose(2 * both, total, rel_tol=self._tolerance) else None
        )
