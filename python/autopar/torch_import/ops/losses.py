"""Losses whose decomposition would be slower, harder to split, or wrong at a kink."""

import math

import torch

from .. import syntax
from ..primitives import checked, move_last, pick, reduce, required
from ..syntax import TensorType
from ..value import Value, binary, broadcast, functional, select, splat, unary, widened
from .activations import along
from .gradients import with_slopes
from .registry import lowers

# These are in the order of ATen's numbers for them.
_REDUCTIONS = ("none", "mean", "sum")
# 1e-12, as an f32.
_LEAST_DIVISOR = 9.999999960041972e-13


def _combined(losses: Value, reduction: int, weights: Value | None = None) -> Value:
    """A mean divides by the sum of `weights`, or else by the number of losses."""
    if _REDUCTIONS[reduction] == "none":
        return losses
    total = reduce("sum", losses, range(losses.rank))
    if _REDUCTIONS[reduction] == "sum":
        return total
    if weights is None:
        return total / math.prod(losses.shape)
    return total / reduce("sum", weights, range(weights.rank))


def _classes_last(x: Value) -> Value:
    return move_last(x, min(1, x.rank - 1))


def _class_weights(weight: Value | None, scores: Value) -> Value:
    if weight is None:
        return splat(1, scores.shape, scores.dtype)
    return broadcast(weight.to(scores.dtype), scores.shape)


def _labelled(
    scores: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Value:
    """The negative log likelihood. `scores` are log probabilities, with the classes last."""
    last, classes = scores.rank - 1, scores.shape[-1]
    labels = labels.to(torch.int64)
    counts = labels.ne(ignored)
    labels = select(counts, labels, 0)
    weights = _class_weights(weight, scores)
    shares = counts.to(scores.dtype)
    if weight is not None:
        shares = shares * pick(weights, labels, last)
    losses = pick(scores, labels, last) * shares * (smoothing - 1)
    if smoothing:
        losses = losses - reduce("sum", scores * weights, [last]) * (smoothing / classes)
    return _combined(checked(select(counts, losses, 0), labels, classes), reduction, shares)


@lowers("nll_loss_nd")
def nll_loss(
    out: TensorType, x: Value, labels: Value, weight: Value | None, reduction: int, ignored: int
) -> Value:
    return _labelled(widened(_classes_last(x)), labels, weight, reduction, ignored, 0).to(out.dtype)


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
        attributes = f"ignore_index = {ignored}, label_smoothing = {syntax.scalar(smoothing)}"
        text = f"cross_entropy {_REDUCTIONS[reduction]} %_, %_ {{{attributes}}}"
        return functional(text, [logits, target.to(torch.int64)], out.shape)
    scores = along("log_softmax", widened(logits.to(out.dtype)), -1)
    if not target.dtype.is_floating_point:
        return _labelled(scores, target, weight, reduction, ignored, smoothing).to(out.dtype)
    chances = (
        _classes_last(target).to(scores.dtype) * (1 - smoothing) + smoothing / logits.shape[-1]
    )
    losses = -reduce("sum", scores * chances * _class_weights(weight, scores), [scores.rank - 1])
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
