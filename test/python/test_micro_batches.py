"""Splitting one batch over time, and merging the gradients of several."""

import pytest
import torch

import autopar
from models import Expression
from stack import Imported, most, stack, traffic
from training import (
    SGD,
    assert_equal_states,
    assert_same_training,
    train_in_pytorch,
)

UNIT_STEP = {"type": "sgd", "lr": 1.0}
SPLITS = [{"micro_batches": 2}, {"micro_batches": 9}, {"micro_batches": 2, "mesh": "dp=2"}]


def imported(function):
    torch.manual_seed(0)
    model = Expression(function, w=torch.randn(3, 3)).double()
    return Imported(model, [{"x": torch.randn(5, 3, dtype=torch.float64)} for _ in range(2)])


LOSSES = {
    "root_of_a_mean": lambda x, w: (x @ w).square().mean().sqrt(),
    "ratio_of_sums": lambda x, w: (x @ w).sum() / (x @ w).exp().sum(),
    "ratio_and_mean": lambda x, w: (x @ w).sum() / (x @ w).exp().sum() + (x @ w).square().mean(),
    "two_roots": lambda x, w: (x @ w).square().mean().sqrt() + (x @ w).exp().sum().log(),
    "regulariser": lambda x, w: (x @ w).square().mean().sqrt() + w.square().sum(),
    "learned_scale": lambda x, w: (x @ w).square().mean() * w.exp().sum(),
    "standardised_inputs": lambda x, w: ((x - x.mean(0)) / x.std(0) @ w).sin().mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_batch_wide_values_that_can_be_exact(name):
    case = imported(LOSSES[name])
    expected = train_in_pytorch(case.model, case.batches)
    for split in SPLITS:
        assert_same_training(case.model, case.train(**split), expected)


@pytest.mark.parametrize(
    "layouts", [{"*.up.weight": "dp,_"}, {"*.down.weight": "_,dp"}, {"*.up.bias": "dp"}]
)
def test_a_weight_may_be_split_over_the_axis_of_the_batch(layouts):
    history = stack().train(mesh="dp=2", micro_batches=2, layouts=layouts)
    assert_same_training(stack().model, history, train_in_pytorch(stack().model, stack().batches))


def test_batch_statistics_are_refused_with_a_way_out():
    model = Expression(lambda x, w, norm: norm(x @ w).sin().sum(), w=torch.eye(3))
    model.norm = torch.nn.BatchNorm1d(3)
    normed = Imported(model, [{"x": torch.ones(4, 3)}])
    with pytest.raises(autopar.Error, match="'norm' combines the whole batch") as caught:
        normed.compile(micro_batches=2)
    for part in ("test_micro_batches.py:", "micro_batches=2", "set micro_batches to 1"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [lambda x, w: (x @ w).cumsum(0).sin().sum(), lambda x, w: ((x @ w) @ x.T).logsumexp(1).sum()],
    ids=["scan", "contrastive"],
)
def test_samples_that_see_each_other_are_exact_or_refused(function):
    case = imported(function)
    try:
        history = case.train(micro_batches=2)
    except autopar.Error as error:
        assert "combines the whole batch" in str(error)
    else:
        assert_same_training(case.model, history, train_in_pytorch(case.model, case.batches))


@pytest.mark.parametrize("split", SPLITS)
def test_evaluate_returns_every_sample_in_order(split):
    def outputs(x, w):
        y = x @ w
        return {"rows": y, "columns": y.T, "flat": y.flatten(), "best": y.argmax(1), "top": y.max()}

    case = imported(outputs)
    with autopar.Trainer(autopar.compile(case.program, split), case.model.state_dict()) as trainer:
        for batch in case.batches:
            actual, expected = trainer.evaluate(batch), case.model(**batch)
            assert actual.pop("top") == pytest.approx(expected.pop("top").item(), rel=1e-12)
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


def test_micro_batches_cut_activations_and_add_no_work():
    tall = stack(batch_size=64)
    one, four = (tall.report(mesh="dp=2", micro_batches=count) for count in (1, 4))
    # A micro-batch also keeps its part of an input, and the loss's gradient.
    extra = tall.batches[0]["x"].nbytes / (2 * 4) + 8
    assert most(four, "activation_bytes") <= most(one, "activation_bytes") / 4 + extra
    assert (most(four, "flops"), traffic(four)) == (most(one, "flops"), traffic(one))


@pytest.mark.parametrize(
    ("dtype", "strategy"), [(torch.bfloat16, {}), (torch.float32, {"amp": {"level": "O2"}})]
)
def test_bf16_gradients_accumulate_in_f32(dtype, strategy):
    model = Expression(lambda w, x: (x @ w).sum(), w=torch.zeros(1, 1, dtype=dtype))
    samples, strategy = torch.ones(512, 1, dtype=dtype), {"optimizer": UNIT_STEP, **strategy}
    split = Imported(model, [{"x": samples}]).train(micro_batches=512, **strategy)
    calls = Imported(model, [{"x": samples[:1]}] * 512)
    merged = calls.train(gradient_merge={"k_steps": 512, "avg": False}, **strategy)
    assert split.state["w"].item() == merged.state["w"].item() == -512


@pytest.mark.parametrize(
    "strategy", [{}, {"mesh": "dp=2"}, {"mesh": "dp=2", "sharding": {"stage": 3}}]
)
def test_merging_equals_one_large_batch(strategy):
    small, optimizer = stack(), {"type": "adamw", "lr": 0.01, "clip_norm": 0.5}
    large = [
        {name: torch.cat([batch[name] for batch in small.batches[i : i + 3]]) for name in "xy"}
        for i in (0, 3)
    ]
    merged = small.train(gradient_merge={"k_steps": 3}, optimizer=optimizer, **strategy)
    assert [i for i, step in enumerate(merged.outputs) if "grad_norm" in step] == [2, 5]
    merged.outputs = [
        merged.outputs[i + 2] | {"loss": sum(s["loss"] for s in merged.outputs[i : i + 3]) / 3}
        for i in (0, 3)
    ]
    assert_same_training(small.model, merged, train_in_pytorch(small.model, large, optimizer))


def test_without_avg_the_merged_gradients_add():
    summed = stack().train(gradient_merge={"k_steps": 2, "avg": False})
    averaged = stack().train(gradient_merge={"k_steps": 2}, optimizer={**SGD, "lr": 2 * SGD["lr"]})
    assert_same_training(stack().model, summed, averaged)


def test_weights_stand_still_between_updates():
    history = stack().train(stack().batches[:2], gradient_merge={"k_steps": 3})
    assert_equal_states(history.state, stack().model.state_dict())


def test_merged_gradients_are_reduced_once_per_update():
    report = stack().report(mesh="dp=2", gradient_merge={"k_steps": 4})
    assert traffic(report) == 8 + 8 * stack().model.elements / 4
