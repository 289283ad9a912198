"""Each optimizer against torch.optim, in f64."""

import functools

import pytest
import torch

import autopar
from models import Expression, Regression, regression_batches
from training import assert_trains_like_pytorch

OPTIMIZERS = {
    "sgd": {"type": "sgd", "lr": 0.1},
    "sgd_defaults": {"type": "sgd"},
    "momentum": {"type": "sgd", "lr": 0.1, "momentum": 0.8, "weight_decay": 0.05},
    "adam_defaults": {"type": "adam"},
    "adam": {"type": "adam", "lr": 0.02, "beta1": 0.7, "beta2": 0.9, "weight_decay": 0.3},
    "adamw_defaults": {"type": "adamw"},
    "adamw": {"type": "adamw", "lr": 0.02, "eps": 1e-3, "weight_decay": 0.3},
    "clipped": {"type": "adamw", "lr": 0.02, "eps": 1e-2, "clip_norm": 0.1},
    "never_clipped": {"type": "sgd", "lr": 0.1, "clip_norm": 100.0},
}
SPLIT = {"mesh": "dp=2,tp=3", "layouts": {"layers.0.weight": "tp,_", "layers.2.weight": "_,tp"}}


@functools.cache
def program():
    return autopar.from_torch(Regression(), regression_batches()[0])


@pytest.mark.parametrize("strategy", [{}, SPLIT], ids=["serial", "split"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_matches_torch_optim(name, strategy):
    assert_trains_like_pytorch(
        Regression(),
        regression_batches(),
        program=program(),
        optimizer=OPTIMIZERS[name],
        **strategy,
    )


@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_a_learning_rate_holds_for_one_step(name):
    assert_trains_like_pytorch(
        Regression(),
        regression_batches(),
        program=program(),
        optimizer=OPTIMIZERS[name],
        rates=[0.3, None, 0.0, 0.01],
        **SPLIT,
    )


def test_a_zero_gradient_still_decays_its_weight():
    model = Expression(lambda w, x: (w * 0 + x).sum(), w=torch.ones(3, dtype=torch.float64))
    batches = [{"x": torch.ones(3, dtype=torch.float64)}] * 2
    assert_trains_like_pytorch(model, batches, optimizer=OPTIMIZERS["adamw"])
