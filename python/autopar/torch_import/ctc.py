"""`ctc_loss` in all its forms, as one op on padded targets, which `ops.alignments` lowers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .ops.losses import REDUCTIONS
from .selections import Selection, packed

aten = torch.ops.aten
Lengths = Tensor | Sequence[int]


@torch.library.custom_op("autopar::ctc", mutates_args=())
def _ctc(
    scores: Tensor, targets: Tensor, frames: Tensor, labels: Tensor, blank: int, zeroes: bool
) -> tuple[Tensor, Tensor]:
    """Each sample's loss, and its gradient for `scores`, which are [batch, frame, class].

    `frames` and `labels` are the samples' lengths. With `zeroes`, an infinite loss has no gradient.
    """
    operands = scores.transpose(0, 1), targets, frames.tolist(), labels.tolist()
    losses, paths = aten._ctc_loss(*operands, blank, zeroes)
    ones = torch.ones_like(losses)
    slopes = aten._ctc_loss_backward(ones, *operands, losses, paths, blank, zeroes)
    return losses, slopes.transpose(0, 1).contiguous()


@_ctc.register_fake
def _(scores: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return scores.new_empty(len(scores)), scores.new_empty(scores.shape)


def _save(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise NotImplementedError("ctc_loss has no second derivative")
    return gradient[:, None, None] * ctx.saved_tensors[0], *[None] * 5


_ctc.register_autograd(_backward, setup_context=_save)


def _require(condition: Tensor, what: str) -> None:
    torch._assert_async(condition.all(), f"ctc_loss: {what}")


def _lengths(given: Lengths, name: str, scores: Tensor) -> Tensor:
    lengths = given if isinstance(given, Tensor) else torch.tensor(given, device=scores.device)
    if lengths.is_floating_point() or lengths.numel() != len(scores):
        raise ValueError(f"ctc_loss needs {len(scores)} integers in {name}, one for each sample")
    lengths = lengths.reshape(-1).long()
    _require(lengths >= 0, f"one of the {name} is negative")
    return lengths


def _padded(targets: Tensor | Selection, labels: Tensor, longest: int) -> Tensor:
    """A row for each sample. Labels beyond `longest` may be left out."""
    if isinstance(targets, Selection):
        source, mask = targets
        if source.shape != mask.shape:
            raise ValueError("ctc_loss needs the targets that a mask selects to be a vector")
        if mask.dim() == 2 and len(mask) == len(labels):
            _require(mask.sum(1) == labels, "target_lengths must count each row's selected targets")
            return packed(source.long(), mask, min(longest, mask.shape[1]))
        _require(mask.sum() == labels.sum(), "target_lengths must add up to the number of targets")
        targets = packed(source.long().reshape(1, -1), mask.reshape(1, -1), mask.numel())[0]
    elif targets.dim() == 2 and len(targets) == len(labels):
        width = targets.shape[1]
        _require(labels <= width, f"one of the target_lengths exceeds the {width} targets of a row")
        return targets[:, :longest].long()
    elif targets.dim() == 1:
        _require(
            labels.sum() == len(targets), "target_lengths must add up to the number of targets"
        )
    else:
        raise ValueError(f"ctc_loss needs targets in one dimension, or in {len(labels)} rows")
    columns = torch.arange(min(longest, len(targets)), device=labels.device)
    positions = (labels.cumsum(0) - labels)[:, None] + columns
    return targets.long()[positions.clamp(0, len(targets) - 1)]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor | Selection,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    """Takes the arguments of the ATen op."""
    if log_probs.dim() not in (2, 3) or log_probs.dtype not in (torch.float32, torch.float64):
        raise ValueError("ctc_loss needs log_probs of [frames, batch, classes], in f32 or f64")
    scores = log_probs.transpose(0, 1) if log_probs.dim() == 3 else log_probs[None]
    _, length, classes = scores.shape
    if not 0 <= blank < classes:
        raise ValueError(f"ctc_loss has {classes} classes, so {blank} cannot be the blank")
    frames = _lengths(input_lengths, "input_lengths", scores)
    labels = _lengths(target_lengths, "target_lengths", scores)
    _require(frames <= length, f"one of the input_lengths exceeds the {length} frames")
    # A target that is longer than the input has no alignment, whatever it holds.
    longest = length if isinstance(target_lengths, Tensor) else min(length, max(target_lengths))
    rows = _padded(targets, labels, max(longest, 1))
    if not rows.numel():
        rows = labels.new_zeros(len(labels), 1)
    losses = _ctc(scores, rows, frames, labels, blank, zero_infinity)[0]
    if zero_infinity:
        losses = losses.masked_fill(losses == torch.inf, 0)
    result: Tensor = losses if log_probs.dim() == 3 else losses[0]
    if REDUCTIONS[reduction] == "mean":
        return torch.mean(losses / labels.clamp(min=1))
    return result.sum() if REDUCTIONS[reduction] == "sum" else result
