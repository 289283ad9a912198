"""Losses whose decomposition would be slower, harder to split, or wrong at a kink."""

import math

import torch

from .. import syntax
from ..primitives import move_last, reduce, required
from ..syntax import TensorType
from ..value import Value, binary, functional, select, unary, widened
from .activations import along
from .gradients import with_slopes
from .registry import lowers

# ATen names a reduction by its position here.
REDUCTIONS = ("none", "mean", "sum")
# This is 1e-12, rounded to f32.
_LEAST_DIVISOR = 9.999999960041972e-13


def _combined(losses: Value, reduction: int) -> Value:
    if REDUCTIONS[reduction] == "none":
        return losses
    total = reduce("sum", losses, range(losses.rank))
    return total if REDUCTIONS[reduction] == "sum" else total / math.prod(losses.shape)


def _classes_last(x: Value) -> Value:
    return move_last(x, min(1, x.rank - 1))


def _labelled(
    op: str, operands: list[Value], out: TensorType, reduction: int, ignored: int, smoothing: float
) -> Value:
    """`ap.cross_entropy` or `ap.nll_loss`, of scores, labels and perhaps the classes' weights."""
    scores, labels, *weight = operands
    attributes = f"ignore_index = {ignored}, label_smoothing = {syntax.scalar(smoothing)}"
    text = f"{op} {REDUCTIONS[reduction]} %_, %_{', %_' * len(weight)} {{{attributes}}}"
    return functional(text, [scores, labels.to(torch.int64), *weight], out.shape).to(out.dtype)


@lowers("nll_loss_nd")
def nll_loss(
    out: TensorType, x: Value, labels: Value, weight: Value | None, reduction: int, ignored: int
) -> Value:
    operands = [_classes_last(x), labels, *([] if weight is None else [weight])]
    return _labelled("nll_loss", operands, out, reduction, ignored, 0)


@lowers("cross_entropy_loss")
def cross_entropy(
    out: TensorType,
    logits: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Value:
    logits = _classes_last(logits)
    if weight is None and not target.dtype.is_floating_point:
        return _labelled("cross_entropy", [logits, target], out, reduction, ignored, smoothing)
    scores = along("log_softmax", widened(logits.to(out.dtype)), -1)
    if weight is not None and not target.dtype.is_floating_point:
        return _labelled("nll_loss", [scores, target, weight], out, reduction, ignored, smoothing)
    chances = (
        _classes_last(target).to(scores.dtype) * (1 - smoothing) + smoothing / logits.shape[-1]
    )
    weights = 1 if weight is None else weight.to(scores.dtype)
    losses = -reduce("sum", scores * chances * weights, [scores.rank - 1])
    return _combined(losses, reduction).to(out.dtype)


@lowers("binary_cross_entropy")
def binary_cross_entropy(
    out: TensorType, chance: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    """PyTorch bounds the logarithms at -100 and, separately, the slope's divisor."""
    chance, target = widened(chance), widened(target)
    hit, miss = (
        binary("max", log, -100) for log in (unary("log", chance), unary("log1p", -chance))
    )
    slope = (chance - target) / binary("max", (1 - chance) * chance, _LEAST_DIVISOR)
    losses = with_slopes((target - 1) * miss - target * hit, (chance, slope), (target, miss - hit))
    for name, x in (("a probability", chance), ("a target", target)):
        message = f"{name} in binary cross entropy is outside [0, 1]"
        losses = required(losses, (x >= 0) & (x <= 1), message)
    return _combined(losses if weight is None else losses * widened(weight), reduction).to(
        out.dtype
    )


def _huber(x: Value, target: Value, bound: float) -> Value:
    """The branch that is not taken squares 0, because an infinite gap would make its slope NaN."""
    gap = abs(widened(x) - widened(target))
    near = select(gap < bound, gap, 0)
    return select(gap < bound, near * near * 0.5, (gap - bound / 2) * bound)


@lowers("huber_loss")
def huber_loss(out: TensorType, x: Value, target: Value, reduction: int, delta: float) -> Value:
    return _combined(_huber(x.to(out.dtype), target.to(out.dtype), delta), reduction).to(out.dtype)


@lowers("smooth_l1_loss")
def smooth_l1_loss(out: TensorType, x: Value, target: Value, reduction: int, beta: float) -> Value:
    x, target = x.to(out.dtype), target.to(out.dtype)
    losses = _huber(x, target, beta) / beta if beta else abs(widened(x) - widened(target))
    return _combined(losses, reduction).to(out.dtype)
