"""What a few training steps gave, and how that differs from what they should give."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import autopar

Tensors = dict[str, Tensor]


class History(NamedTuple):
    outputs: list[dict[str, float]]
    #: By the number of steps done. The first is the initial state.
    states: dict[int, Tensors]


class Difference(NamedTuple):
    step: int
    #: The error over its limit, so more than 1 is a failure.
    excess: float
    text: str


def copy_state(model: nn.Module) -> Tensors:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def train_pytorch(model: nn.Module, batches: list[Tensors], settings: dict[str, Any]) -> History:
    """Trains on the CPU in f32. `settings` is a strategy's `optimizer`."""
    settings = dict(settings)
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[settings.pop("type")]
    clip_norm = settings.pop("clip_norm", None)
    optimizer = kind(model.parameters(), **settings)
    history = History([], {0: copy_state(model)})
    for step, batch in enumerate(batches, 1):
        loss = model(**batch)
        loss.backward()
        outputs = {"loss": loss.item()}
        if clip_norm:
            outputs["grad_norm"] = nn.utils.clip_grad_norm_(model.parameters(), clip_norm).item()
        optimizer.step()
        optimizer.zero_grad()
        history.outputs.append(outputs)
        history.states[step] = copy_state(model)
    return history


def train_autopar(compiled: autopar.Compiled, weights: Tensors, batches: list[Tensors]) -> History:
    history = History([], {0: weights})
    with autopar.Trainer(compiled, weights) as trainer:
        for step, batch in enumerate(batches, 1):
            history.outputs.append(trainer.step(batch))
            history.states[step] = trainer.state_dict()
    return history


def compare(actual: History, expected: History, tolerance: float) -> Iterator[Difference]:
    """Compares each output, and each tensor's update between the states that `actual` has."""
    for step, (got, wanted) in enumerate(zip(actual.outputs, expected.outputs, strict=True), 1):
        for name, value in wanted.items():
            # The loss is an average, in which errors cancel.
            limit = tolerance / 10 if name == "loss" else tolerance
            error = abs(got[name] - value) / max(abs(value), 1e-30)
            text = f"{name} is {got[name]:.7g}, not {value:.7g}"
            yield Difference(step, math.inf if math.isnan(error) else error / limit, text)
    for before, after in itertools.pairwise(sorted(actual.states)):
        got, wanted = (_find_updates(history, before, after) for history in (actual, expected))
        largest = max(_root_mean_square(update) for update in wanted.values())
        for name, update in wanted.items():
            weight = expected.states[after][name]
            error, text = _compare_update(got[name], update, weight, largest, tolerance)
            yield Difference(after, error / tolerance, f"{name} {list(update.shape)} {text}")


def _find_updates(history: History, before: int, after: int) -> Tensors:
    old, new = history.states[before], history.states[after]
    return {name: new[name].float() - old[name].float() for name in old}


def _root_mean_square(x: Tensor) -> float:
    return x.square().mean().sqrt().item()


def _compare_update(
    got: Tensor, wanted: Tensor, weight: Tensor, largest: float, tolerance: float
) -> tuple[float, str]:
    """The error is that of the whole tensor or that of its worst element, whichever is larger."""
    rounding = torch.finfo(torch.float32).eps * weight.abs()
    errors = ((got - wanted).abs() - rounding).clamp(min=0).nan_to_num(math.inf, math.inf)
    typical, peak = _root_mean_square(wanted), wanted.abs().max().item()
    if typical < 1e-5 * largest:
        # A gradient that is 0 in exact arithmetic, like that of the keys' bias, is all rounding.
        typical = peak = largest
    error = max(_root_mean_square(errors) / typical, errors.max().item() / peak)
    text = f"is off by {error:.1e} of its update"
    if error > tolerance:
        worst = tuple(int(i) for i in torch.unravel_index(errors.argmax(), errors.shape))
        text += f"; element {list(worst)} moved by {got[worst]:.4g}, not {wanted[worst]:.4g}"
        text += _locate(errors > tolerance * max(typical, min(peak, errors.max().item())))
    return error, text


def _locate(is_wrong: Tensor) -> str:
    """Gives the box that holds the wrong elements, which shows a missed tail or tile."""
    if not is_wrong.any():
        return ""
    wrong = is_wrong.nonzero()
    box = ", ".join(f"{a}:{b + 1}" for a, b in zip(wrong.amin(0), wrong.amax(0), strict=True))
    return f"; {len(wrong)} of {is_wrong.numel()} are wrong, within [{box}]"
