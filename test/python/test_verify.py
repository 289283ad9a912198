"""`verify` on right programs. The faults that it must find are planted in test/unit/Compiler."""

import copy

import pytest
import safetensors.torch
import torch

import autopar
from models import Expression, gpt2, llama, token_batches
from stack import Imported, stack
from training import assert_equal_states

ADAMW = {"type": "adamw", "clip_norm": 1.0}


@pytest.fixture(scope="module", params=[lambda: gpt2(dropout=0.1), llama], ids=["gpt2", "llama"])
def model(request):
    return Imported(request.param(), token_batches(masked=True))


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2,tp=2", "sequence_parallel": True, "sharding": {"stage": 3}},
        {"mesh": "pp=2,tp=3", "micro_batches": 3, "pipeline": {"schedule": "zb-h1"}},
        {
            "mesh": "dp=3",
            "amp": {"dtype": "f16"},
            "target": "cuda",
            "gradient_merge": {"k_steps": 2},
        },
    ],
    ids=["sharded", "pipeline", "amp"],
)
def test_a_right_plan_agrees_in_nearly_every_value(model, strategy):
    strategy = {"optimizer": ADAMW, **strategy}
    verdict = autopar.verify(model.program, strategy, model.model.state_dict(), model.batches[0])
    assert verdict, str(verdict)
    assert ("which did not run" in verdict.message) == ("amp" in strategy)
    assert verdict.compared > 0.6 * verdict.values > 100


def test_weights_and_batch_may_be_random_or_in_a_file(model, tmp_path):
    assert autopar.verify(model.program, {"mesh": "tp=2"})
    weights = {name: tensor.clone() for name, tensor in model.model.state_dict().items()}
    safetensors.torch.save_file(weights, tmp_path / "w")
    assert autopar.verify(model.program, {"mesh": "sep=2", "optimizer": ADAMW}, tmp_path / "w")


def test_what_cannot_be_verified_is_refused():
    program, batch = stack().program, stack().batches[0]
    local = {"mesh": "dp=2", "optimizer": ADAMW, "communication": {"local_sgd": {}}}
    with pytest.raises(autopar.Error, match="differ from the serial program by design"):
        autopar.verify(program, local)
    with pytest.raises(autopar.Error, match="is NaN, which would equal anything"):
        autopar.verify(program, batch=batch | {"x": batch["x"] * torch.nan})
    with pytest.raises(autopar.Error, match="input 'x' has"):
        autopar.verify(program, batch=batch | {"x": torch.zeros(2)})
    with pytest.raises(autopar.Error, match="has no input 'z'"):
        autopar.verify(program, batch=batch | {"z": torch.zeros(2)})


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2,tp=2", "sharding": {"stage": 2}, "gradient_merge": {"k_steps": 2}},
        {"mesh": "dp=2", "amp": {"dtype": "f16"}, "target": "cuda"},
    ],
    ids=["sharded", "amp"],
)
def test_a_model_agrees_with_eager_pytorch_and_is_left_alone(strategy):
    model = gpt2(dropout=0.1, layers=1)
    model.gradient_checkpointing_enable({"use_reentrant": True})
    before = copy.deepcopy(model.state_dict())
    verdict = autopar.verify(model, token_batches(masked=True)[0], {"optimizer": ADAMW, **strategy})
    assert verdict, str(verdict)
    assert_equal_states(model.state_dict(), before)
    assert all(weight.grad is None for weight in model.parameters())


def _noisy(norm, x, w):
    return (norm(x * w) + torch.randn_like(x) * torch.empty_like(x).bernoulli_(0.5)).sin().sum()


def test_other_draws_and_buffers_are_compared_too():
    model, batch = Expression(_noisy, w=torch.ones(3)), {"x": torch.arange(12.0).view(4, 3)}
    model.norm = torch.nn.BatchNorm1d(3)
    for strategy in ({"mesh": "dp=2", "optimizer": ADAMW}, None):
        verdict = autopar.verify(model, batch, strategy, loss=lambda m, b: m(**b))
        assert verdict, str(verdict)
    assert model.norm.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("traced", "message"),
    [
        (lambda x, w: (x * w).sum() * 1.01, "the output 'loss' differs from PyTorch's by 0.01"),
        (lambda x, w: (x * (w * 0.99 + w.detach() * 0.01)).sum(), "the gradient of 'w' differs"),
    ],
)
def test_an_import_that_is_not_the_model_is_found(traced, message):
    def two_faced(x, w):
        return (x * w).sum() if type(x) is torch.Tensor else traced(x, w)

    model = Expression(two_faced, w=torch.ones(2))
    verdict = autopar.verify(model, {"x": torch.ones(2)}, {"optimizer": ADAMW})
    assert not verdict
    assert message in verdict.message
