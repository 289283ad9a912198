"""Pipelines train as PyTorch does, whatever the schedule and whatever crosses the cuts."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autopar
import models
from stack import SCHEDULES, Imported, calls, per_stage, stack
from test_communication import MOMENTUM, RAMP, train_with_dgc, train_with_local_sgd
from training import SGD, assert_equal_states, assert_same_training, train_in_pytorch
from wired import (
    CLIPPED,
    WIDTH,
    a_block_each,
    assert_like_pytorch,
    block_used_twice,
    distant_uses,
    early_losses,
    masks_and_indices,
    no_gradient_returns,
    penalty,
    plain,
    skips,
    wire,
)

pytestmark = pytest.mark.filterwarnings("ignore:with one micro-batch")


# The batch size is 7. There is one micro-batch, fewer than stages, uneven ones, or empty ones.
@pytest.mark.parametrize(("stages", "count"), [(3, 1), (4, 2), (2, 5), (3, 9)])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_schedule(schedule, stages, count, monkeypatch):
    case = stack(layers=4 if stages * SCHEDULES[schedule] <= 4 else 8)
    compiled = case.compile(
        mesh=f"pp={stages}", pipeline={"schedule": schedule}, micro_batches=count, optimizer=CLIPPED
    )
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    overlapped = case.run(compiled)
    assert_same_training(
        case.model, overlapped, train_in_pytorch(case.model, case.batches, CLIPPED)
    )
    monkeypatch.setenv("AUTOPAR_EAGER_WAIT", "1")
    blocking = case.run(compiled)
    assert blocking.outputs == overlapped.outputs
    assert_equal_states(blocking.state, overlapped.state)


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "pp=3"},
        {"mesh": "pp=2", "pipeline": {"schedule": "zb-v"}},
        {"mesh": "pp=2", "pipeline": {"cuts": ["transformer.h.1.attn.c_proj"]}},
        {"mesh": "dp=2,pp=2", "sharding": {"stage": 3}, "pipeline": {"schedule": "zb-h1"}},
        {
            "mesh": "pp=2,tp=2",
            "layouts": models.MEGATRON["gpt2"],
            "recompute": {"modules": ["transformer.h.*"]},
            "pipeline": {"schedule": "interleaved"},
        },
    ],
)
def test_gpt2(gpt2, strategy):
    assert_like_pytorch(gpt2, {**MOMENTUM, "clip_norm": 0.5}, micro_batches=3, **strategy)


def test_dropout_draws_the_serial_masks():
    case = stack(layers=4, dropout=0.3)
    history = case.train(**a_block_each("zb-v"), recompute={"modules": ["blocks.*"]})
    assert_same_training(case.model, history, case.train())


@pytest.mark.parametrize(
    "function",
    [
        masks_and_indices,
        skips,
        early_losses,
        distant_uses,
        block_used_twice,
        no_gradient_returns,
        penalty,
    ],
)
def test_any_value_may_cross_any_stages(function, monkeypatch):
    """Where `extra` is unused, AdamW must not decay it."""
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    monkeypatch.setenv("AUTOPAR_EAGER_WAIT", "1")
    case = wire(function)
    for strategy in (a_block_each("zb-h1"), a_block_each("zb-v"), a_block_each(micro_batches=1)):
        assert_like_pytorch(case, **strategy)


@pytest.mark.parametrize(("frozen", "schedule"), [(0, "zb-h1"), (1, "zb-v"), (3, "interleaved")])
def test_a_frozen_stage(frozen, schedule):
    case = wire(plain, lambda model: model.blocks[frozen].requires_grad_(False))
    assert_like_pytorch(case, **a_block_each(schedule))
    report = case.report(**a_block_each())
    assert (calls(report, kind="recv", phase="backward") == 0) == (frozen == 0)
    assert (per_stage(report, "activation_bytes")[0] == 0) == (frozen == 0)


def test_batch_statistics_need_one_micro_batch():
    def add_norm(model):
        model.norm = nn.BatchNorm1d(WIDTH)

    def normalized(model, x, y):
        return (model.run(model.norm(model.run(x, 0, 2)), 2, 4) - y).square().mean()

    case = wire(normalized, add_norm)
    assert_like_pytorch(case, MOMENTUM, **a_block_each(micro_batches=1, mesh=",dp=2"))
    with pytest.raises(autopar.Error, match="'norm' combines the whole batch"):
        case.compile(**a_block_each())


@pytest.mark.parametrize("count", [1, 3])
def test_a_bad_computed_index_on_one_stage_stops_them_all(count):
    def look_up(model, x, y):
        x = model.run(x, 0, 2)
        row = (x[:, 0].tanh() + 1.5 + 100 * (y[:, 0] > 50)).long()
        return model.run(x + F.embedding(row, model.extra), 2, 4).square().mean()

    case = wire(look_up)
    bad = {"x": case.batches[0]["x"], "y": case.batches[0]["y"].index_fill(0, torch.tensor(4), 99)}
    compiled = case.compile(optimizer=CLIPPED, **a_block_each(micro_batches=count))
    with autopar.Trainer(compiled, case.model.state_dict()) as trainer:
        with pytest.raises(autopar.Error, match=r"test_pipeline\.py:\d+"):
            trainer.step(bad)
        assert_equal_states(trainer.state_dict(), case.model.state_dict())
        for batch in case.batches:
            trainer.step(batch)
        assert_equal_states(trainer.state_dict(), case.run(compiled).state)


@pytest.mark.parametrize(("schedule", "count"), [("1f1b", 1), ("zb-h1", 7), ("interleaved", 2)])
def test_inference_returns_every_sample_of_every_stage(schedule, count):
    def outputs(model, x, y):
        first = model.run(x, 0, 1)
        early = {"first": first.T, "signs": first > 0, "best": first.argmax(1), "top": first.max()}
        return early | {"last": model.run(first, 1, 4) + y}

    case = wire(outputs)
    compiled = autopar.compile(case.program, a_block_each(schedule, count, ",dp=2"))
    with autopar.Trainer(compiled, case.model.state_dict()) as trainer:
        for batch in case.batches:
            actual, expected = trainer.evaluate(batch), case.model(**batch)
            assert actual.pop("top") == pytest.approx(expected.pop("top").item(), rel=1e-12)
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


def test_gradient_merge_with_a_weight_on_two_stages():
    case, options = wire(distant_uses), {"gradient_merge": {"k_steps": 2}, "optimizer": CLIPPED}
    history = case.train(**a_block_each(mesh=",dp=2"), **options)
    assert_same_training(case.model, history, case.train(**options))


def test_local_sgd_with_a_weight_on_two_stages():
    case, keys = wire(distant_uses), {"k_steps": 2, "begin_step": 0}
    history = case.train(
        communication={"local_sgd": keys}, **a_block_each("interleaved", 2, ",dp=2")
    )
    make = functools.partial(torch.optim.SGD, lr=SGD["lr"])
    assert_same_training(case.model, history, train_with_local_sgd(case, 2, make, **keys))


def test_dgc_with_a_weight_on_two_stages():
    torch.manual_seed(0)
    model = models.Expression(
        lambda x, y, w, v: (((x @ w).tanh() @ v).tanh() @ w - y).square().mean(),
        w=torch.randn(128, 128) / 12,
        v=torch.randn(128, 128) / 12,
    )
    case = Imported(model, [{n: torch.randn(5, 128) for n in "xy"} for _ in range(4)])
    history = case.train(
        mesh="pp=2,dp=2",
        pipeline={"cuts": ["v"]},
        micro_batches=2,
        optimizer=MOMENTUM,
        communication={"dgc": RAMP},
    )
    assert_same_training(model, history, train_with_dgc(case, 2, [None, 0.9, 0.9, 0.99], 0))


@pytest.mark.parametrize("stage", [0, 3])
def test_an_overflow_on_one_stage_stops_them_all(stage):
    def scaled(model, x, y):
        """A zero with an infinite slope in `extra`, where y is 0."""
        x = model.run(x, 0, stage + 1)
        x = x + (x.detach() @ model.extra * y).square().sum(1, keepdim=True).sqrt()
        return model.run(x, stage + 1, 4).square().mean()

    case = wire(scaled, dtype=torch.float32)
    bad = case.batches[0] | {"y": case.batches[0]["y"].index_fill(0, torch.tensor(2), 0)}
    amp = {"dtype": "f16", "init_loss_scaling": 8}
    compiled = case.compile(amp=amp, optimizer={"type": "adamw", "lr": 0.01}, **a_block_each())
    skipping = case.run(compiled, [bad, *case.batches])
    assert [step["skipped"] for step in skipping.outputs] == [True, False, False, False]
    assert_equal_states(skipping.state, case.run(compiled).state)
