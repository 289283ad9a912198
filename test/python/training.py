"""Trains one model in PyTorch and in autopar, and compares the two."""

import copy
from dataclasses import dataclass

import pytest
import torch

import autopar

SGD = {"type": "sgd", "lr": 0.1}
_OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@dataclass
class History:
    outputs: list
    state: dict


def train_in_pytorch(model, batches, optimizer=SGD, rates=None):
    model, options = copy.deepcopy(model), dict(optimizer)
    make, clip_norm = _OPTIMIZERS[options.pop("type")], options.pop("clip_norm", None)
    if make is not torch.optim.SGD:
        options["betas"] = options.pop("beta1", 0.9), options.pop("beta2", 0.999)
    stepper, outputs = make(model.parameters(), **options), []
    for batch, rate in zip(batches, rates or [None] * len(batches), strict=True):
        stepper.param_groups[0]["lr"] = stepper.defaults["lr"] if rate is None else rate
        stepper.zero_grad()
        result = model(**batch)
        loss = result if isinstance(result, torch.Tensor) else result.loss
        loss.backward()
        outputs.append({"loss": loss.item()})
        if clip_norm is not None:
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
            outputs[-1]["grad_norm"] = norm.item()
        stepper.step()
    return History(outputs, model.state_dict())


def compile_model(model, batch, **strategy):
    return autopar.compile(autopar.from_torch(model, batch), {"optimizer": SGD, **strategy})


def evaluate(model, batch, **strategy):
    compiled = autopar.compile(autopar.from_torch(model, batch), strategy)
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        return trainer.evaluate(batch)


def run_steps(compiled, weights, batches, rates=None):
    with autopar.Trainer(compiled, weights) as trainer:
        rates = rates or [None] * len(batches)
        outputs = [trainer.step(batch, rate) for batch, rate in zip(batches, rates, strict=True)]
        return History(outputs, trainer.state_dict())


def train(model, batches, *, program=None, rates=None, **strategy):
    """`program`, if given, saves importing the model again."""
    program = program or autopar.from_torch(model, batches[0])
    compiled = autopar.compile(program, {"optimizer": SGD, **strategy})
    return run_steps(compiled, model.state_dict(), batches, rates)


def assert_same_training(model, actual, expected):
    """Errors count against the largest change that training made to any element of a tensor, so a
    wrong gradient cannot hide behind a large weight."""
    start = model.state_dict()
    is_double = all(t.dtype == torch.float64 for t in start.values() if t.is_floating_point())
    tolerance = 1e-10 if is_double else 2e-4
    for got, wanted in zip(actual.outputs, expected.outputs, strict=True):
        assert {name: got[name] for name in wanted} == pytest.approx(wanted, rel=tolerance / 10)
    assert actual.state.keys() == expected.state.keys()
    for name, wanted in expected.state.items():
        moved = (wanted.double() - start[name].double()).abs().max().item()
        rounding = 4 * torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
        torch.testing.assert_close(
            actual.state[name],
            wanted,
            rtol=rounding,
            atol=tolerance * moved + rounding / 4,
            msg=lambda message, name=name: f"{name}: {message}",
        )


def assert_trains_like_pytorch(model, batches, *, optimizer=SGD, rates=None, **options):
    actual = train(model, batches, optimizer=optimizer, rates=rates, **options)
    assert_same_training(model, actual, train_in_pytorch(model, batches, optimizer, rates))


def assert_equal_states(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=0)


def assert_as_exact_as_the_cpu(model, batches, actual=None, **strategy):
    """Each tensor that a GPU trains in 16 bits is off by at most three times what the CPU's is, or
    by 1% of its change."""
    program = autopar.from_torch(model, batches[0])
    actual = actual or train(model, batches, program=program, target="cuda", **strategy)
    exact, rounded = (train(model, batches, program=program, **own) for own in ({}, strategy))
    for name, start in model.state_dict().items():
        error, usual, change = (
            (state - exact.state[name]).norm()
            for state in (actual.state[name], rounded.state[name], start)
        )
        assert error <= max(3 * usual, 0.01 * change) <= 0.2 * change, name
    for got, wanted in zip(actual.outputs, exact.outputs, strict=True):
        assert got["loss"] == pytest.approx(wanted["loss"], rel=0.02)
