"""A model on the meta device starts as a really built one would."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import autopar
from autopar.weights import computed_buffers, open_weights
from weight_models import assert_same, build

pytestmark = pytest.mark.filterwarnings("error::autopar.WeightsWarning")


def on_meta(make):
    with torch.device("meta"):
        return make()


def assert_distributed_alike(got, want):
    for name, tensor in want.items():
        tensor, drawn = tensor.double(), got[name].double()
        assert torch.equal(drawn == 0, tensor == 0), name
        if tensor.unique().numel() == 1:
            assert torch.equal(drawn, tensor), name
        elif tensor.numel() > 50:
            tolerance = 6 / tensor.numel() ** 0.5
            assert abs(drawn.std() / tensor.std() - 1) < tolerance, name


@pytest.mark.parametrize("kind", ["gpt2", "bert", "t5", "vit", "llava", "mixtral"])
def test_a_model_of_transformers_starts_as_a_built_one(kind):
    torch.manual_seed(0)
    assert_distributed_alike(open_weights(build(kind, "meta")), build(kind).state_dict())


def test_a_plain_model_starts_as_a_built_one():
    def make():
        model = nn.Sequential(
            nn.Embedding(50, 32, padding_idx=3),
            nn.Linear(32, 50),
            nn.Transformer(32, 2, 1, 1, 256, batch_first=True),
            nn.LSTM(32, 16),
            nn.BatchNorm1d(8),
            nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 16, 3)),
        )
        model[1].weight = model[0].weight
        return model

    torch.manual_seed(0)
    weights = open_weights(on_meta(make))
    assert_distributed_alike(weights, make().state_dict())
    assert torch.equal(weights["0.weight"], weights["1.weight"])
    norm, direction = (weights[f"5.parametrizations.weight.original{n}"] for n in range(2))
    assert torch.allclose(norm.flatten(), direction.flatten(1).norm(dim=1))


def test_values_depend_only_on_the_seed_and_the_name():
    model = build("llama", "meta")
    before = model.state_dict(keep_vars=True), torch.get_rng_state()
    first = dict(open_weights(model, seed=1))
    assert torch.equal(torch.get_rng_state(), before[1])
    assert all(x is before[0][name] for name, x in model.state_dict(keep_vars=True).items())

    deeper = open_weights(build("llama", "meta", num_hidden_layers=3), seed=1)
    assert_same({name: deeper[name] for name in reversed(first)}, first)
    drawn = [x for x in (*first.values(), *open_weights(model, seed=2).values()) if x.ndim == 2]
    assert len({x[-1, 0].item() for x in drawn}) == len(drawn)


def holder(*names, size=(6, 6)):
    model = nn.Module()
    for name in names:
        setattr(model, name, nn.Parameter(torch.empty(size, device="meta")))
    return model


def test_an_initialiser_may_assign_and_read_other_tensors():
    def init(module):
        module.a.data = torch.from_numpy(np.random.rand(6, 6)).float() + random.random()
        module.b = nn.Parameter(module.a.T * 2)
        shared = torch.randn(6, 6)
        module.c.copy_(shared)
        module.d.copy_(-shared)
        nn.init.orthogonal_(module.e)
        nn.init.orthogonal_(module.f)
        module.g.copy_(torch.eye(6, device=module.a.device))

    model = holder(*"abcdefg")
    weights = dict(open_weights(model, init=init))
    assert torch.equal(weights["b"], weights["a"].T * 2)
    assert torch.equal(weights["c"], -weights["d"])
    assert not torch.equal(weights["e"], weights["f"])
    assert torch.allclose(weights["e"] @ weights["e"].T, weights["g"], atol=1e-5)
    assert_same(open_weights(model, init=init), weights)
    assert all(x.is_meta for x in model.parameters())


def test_an_initialiser_may_turn_a_tensor_into_a_number():
    def init(module):
        module.b.fill_(module.a.normal_().max().item())

    weights = open_weights(holder("a", "b"), init=init)
    assert (weights["b"] == weights["a"].max()).all()


def test_init_runs_after_the_default_and_spares_real_tensors():
    model = nn.Sequential(on_meta(lambda: nn.Linear(64, 64)), nn.Linear(2, 2))
    own = model[1].weight.clone()
    weights = open_weights(model, init=lambda m: isinstance(m, nn.Linear) and m.weight.mul_(100))
    assert 12 < weights["0.weight"].max() <= 12.5 and weights["0.bias"].max() <= 0.125
    assert torch.equal(weights["1.weight"], own) and torch.equal(model[1].weight, own)


def test_a_tensor_that_is_not_fully_set_is_refused_by_name():
    def init(module):
        module.half_set[:3].zero_()
        module.scaled.mul_(2)
        module.by_halves[:3].zero_()
        module.by_halves[3:].fill_(1)

    model = holder("unset", "half_set", "scaled", "by_halves")
    model.register_buffer("count", torch.zeros((), dtype=torch.int64, device="meta"))
    with pytest.raises(autopar.Error, match="of 'unset', 'half_set', 'scaled', 'count', which"):
        open_weights(model, init=init)


def test_a_failing_or_idle_init_is_reported():
    model = on_meta(lambda: nn.Sequential(nn.Linear(2, 2)))
    with pytest.raises(autopar.Error, match="init of the model raised AttributeError"):
        open_weights(model, init=lambda module: module.weight.zero_())
    with pytest.warns(autopar.WeightsWarning, match="init has no effect"):
        open_weights(nn.Linear(2, 2), init=nn.Linear.reset_parameters)


def test_a_parameter_that_escaped_the_meta_device_is_named():
    model = build("vit", "meta")
    model.vit.embeddings.cls_token = nn.Parameter(torch.Tensor(1, 1, 32))
    with pytest.warns(autopar.WeightsWarning, match="cls_token' are not on the meta device"):
        open_weights(model)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_buffers_are_real_within_the_block(kind):
    model = build(kind, "meta")
    model.register_buffer("unread", torch.ones(2, device="meta"), persistent=False)
    with computed_buffers(model) as left:
        assert list(left) == ["unread"]
        real = {name: x for name, x in model.named_buffers() if not x.is_meta}
    assert real
    assert_same(real, dict(build(kind).named_buffers()))
    assert all(x.is_meta for x in model.buffers())


def test_a_program_trains_from_the_initial_values():
    model, real = build("llama", "meta"), build("llama")
    batch = dict.fromkeys(["input_ids", "labels"], torch.randint(3, 61, (2, 8)))
    with computed_buffers(model):
        compiled = autopar.compile(autopar.from_torch(model, batch))
    weights = open_weights(model)
    real.load_state_dict(weights)
    with autopar.Trainer(compiled, dict(weights)) as trainer:
        assert trainer.evaluate(batch)["loss"] == pytest.approx(real(**batch).loss.item(), rel=1e-5)
