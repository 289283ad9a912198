"""Partial sums over ranks or micro-batches treat infinities as the unsharded sum does."""

import pytest
import torch

import autopar
from models import Expression
from stack import Imported, calls
from training import assert_trains_like_pytorch

# The partial sums are 3 and -1, which give inf - inf if each is scaled by itself.
BATCH = {"x": torch.tensor([[3.0], [-1.0]]), "zero": torch.zeros(1, 1)}
SCALINGS = {
    "over_zero": lambda total, zero: total / zero,
    "over_a_constant_zero": lambda total, zero: total / 0,
    "over_a_count": lambda total, zero: total / (zero > 0).sum(),
    "times_infinity": lambda total, zero: total * (1 / zero),
    "times_a_constant_infinity": lambda total, zero: torch.inf * total,
    "times_an_overflow": lambda total, zero: total * (zero + 99).exp(),
    "matmul": lambda total, zero: total @ (1 / zero),
}


def test_scaling_a_split_sum_gives_an_infinity():
    def loss(x, zero, w):
        # The second sum makes it cheaper to defer the first one's reduction.
        return {
            name: scale((x * (w + i)).sum(0, True), zero) + (x * (w + i)).square().sum(0, True)
            for i, (name, scale) in enumerate(SCALINGS.items())
        }

    model = Expression(loss, w=torch.ones(1)).eval()
    program = autopar.from_torch(model, BATCH)
    for strategy in ({"mesh": "dp=2"}, {"mesh": "dp=3"}, {"micro_batches": 2}):
        with autopar.Trainer(autopar.compile(program, strategy), model.state_dict()) as trainer:
            outputs = {name: float(y) for name, y in trainer.evaluate(BATCH).items()}
        assert outputs == dict.fromkeys(SCALINGS, torch.inf)


def normalized(x):
    return x / (x.sum(-1, keepdim=True) + 1e-9)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda scores: scores.softmax(-1),
        lambda scores: normalized(scores.softmax(-1).topk(2).values),
        lambda scores: 2.5 * normalized(scores.sigmoid()),
    ],
    ids=["softmax", "top_k", "sigmoid"],
)
def test_experts_under_finite_weights_share_one_reduction(weigh):
    def loss(x, router, first, second):
        weights = weigh(x @ router)
        return (weights[:, :1] * (x @ first) + weights[:, 1:2] * (x @ second)).square().mean()

    model = Expression(loss, **{name: torch.eye(4) for name in ("router", "first", "second")})
    case = Imported(model, [{"x": torch.ones(3, 4)}])
    layouts = {"first": "tp,_", "second": "tp,_", "router": "_,_"}
    report = case.report(mesh="tp=2", layouts=layouts, optimizer=None)
    assert calls(report, kind="all_reduce") == 1


def test_an_infinite_late_factor_spares_what_no_sample_reaches():
    model = Expression(lambda x, w: (x * w).relu().sum().sqrt() + w.sum(), w=torch.ones(1))
    assert_trains_like_pytorch(model, [{"x": -torch.ones(2, 1)}], micro_batches=2)
