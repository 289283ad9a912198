"""Random ops depend on the seed and the step, and never on the mesh."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F

import autopar
import models
from training import SGD, assert_equal_states, assert_same_training, evaluate, train

SIZE = (150, 101)


def _weights(ones):
    return ones.reshape(-1, 1) * torch.tensor([2.0, 0, 0, 6, 0])


# A draw, and its mean and standard deviation.
DISTRIBUTIONS = {
    "rand": (lambda x: torch.rand_like(x), 0.5, 12**-0.5),
    "rand_bf16": (lambda x: torch.rand(SIZE, dtype=torch.bfloat16), 0.5 - 2**-9, 12**-0.5),
    "uniform": (lambda x: torch.empty_like(x).uniform_(-1, 5), 2, 6 * 12**-0.5),
    "randn": (lambda x: torch.randn_like(x), 0, 1),
    "normal": (lambda x: torch.empty_like(x).normal_(3, 2), 3, 2),
    "bernoulli": (lambda x: torch.bernoulli(x * 0.2), 0.2, 0.4),
    "bernoulli_number": (lambda x: torch.empty_like(x).bernoulli_(0.9), 0.9, 0.3),
    "randint": (lambda x: torch.randint(-2, 3, SIZE), 0, 2**0.5),
    "randint_from_zero": (lambda x: torch.randint(2, SIZE), 0.5, 0.5),
    "randint_like": (lambda x: torch.randint_like(x, 1, 6), 3, 2**0.5),
    "randint_like_from_zero": (lambda x: torch.randint_like(x, 2, dtype=torch.int32), 0.5, 0.5),
    "random": (lambda x: x.long().random_(5) + x.long().random_(-2, 3), 2, 2),
    "log_normal": (lambda x: torch.empty_like(x).log_normal_(1, 0.5).log(), 1, 0.5),
    "cauchy": (
        lambda x: ((torch.empty_like(x).cauchy_(3, 2) - 3) / 2).atan(),
        0,
        math.pi / 12**0.5,
    ),
    "geometric": (lambda x: x.long().geometric_(0.2), 5, 20**0.5),
    "categorical": (lambda x: _weights(x).multinomial(1), 2.25, 1.6875**0.5),
    "multinomial": (lambda x: _weights(x[:, :1]).multinomial(101, True), 2.25, 1.6875**0.5),
    # The second draw is the class that the first left.
    "second_draw": (lambda x: _weights(x).multinomial(2)[:, 1], 0.75, 1.6875**0.5),
    "rrelu": (lambda x: F.rrelu(-x, 0.1, 0.7, training=True), -0.4, 0.6 * 12**-0.5),
    "dropout": (lambda x: F.dropout(x, 0.2), 1, 0.5),
    "channel_dropout": (lambda x: F.dropout1d(x[..., None], 0.5), 1, 1),
}


@functools.cache
def draws(mesh, seed=0):
    model = models.Expression(lambda x: {k: draw(x) for k, (draw, *_) in DISTRIBUTIONS.items()})
    return evaluate(model, {"x": torch.ones(SIZE)}, mesh=mesh, seed=seed)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_draws_have_their_distribution(name):
    _, mean, deviation = DISTRIBUTIONS[name]
    drawn = draws("dp=1")[name].double()
    assert drawn.mean() == pytest.approx(mean, abs=4 * deviation / math.sqrt(drawn.numel()))
    assert drawn.std() == pytest.approx(deviation, rel=0.05)


def test_draws_do_not_depend_on_the_mesh():
    assert_equal_states(draws("dp=4"), draws("dp=1"))


def test_draws_differ_between_ops_and_between_seeds():
    first, other_seed = draws("dp=1"), draws("dp=1", seed=1)
    samples = torch.stack([first["rand"], first["uniform"], other_seed["rand"]]).flatten(1)
    torch.testing.assert_close(samples.corrcoef(), torch.eye(3), rtol=0, atol=0.04)


@functools.cache
def with_dropout():
    model, batches = models.gpt2(dropout=0.25), models.token_batches()
    return model, batches, autopar.from_torch(model, batches[0])


@pytest.mark.parametrize("mesh", ["dp=3", "dp=2,tp=3"])
def test_dropout_does_not_depend_on_the_mesh(mesh):
    model, batches, program = with_dropout()
    layouts = models.MEGATRON["gpt2"] if "tp" in mesh else {}
    split = train(model, batches, program=program, mesh=mesh, layouts=layouts)
    assert_same_training(model, split, train(model, batches, program=program))


def test_each_step_has_its_own_masks():
    model, batches, program = with_dropout()
    history = train(model, [batches[0]] * 3, program=program, rates=[0.0] * 3)
    assert len({outputs["loss"] for outputs in history.outputs}) == 3


def test_the_gradient_uses_the_forward_mask():
    model = models.Expression(lambda w: F.dropout(w, 0.5).sum(), w=torch.ones(SIZE))
    history = train(model, [{}], optimizer={"type": "sgd", "lr": 1.0})
    gradient = 1 - history.state["w"]
    assert set(gradient.unique().tolist()) == {0, 2}
    assert gradient.sum() == history.outputs[0]["loss"]


def test_rrelu_draws_its_slopes_only_in_training():
    model = models.Expression(lambda w, rrelu: rrelu(w).sum(), w=-torch.ones(SIZE))
    model.rrelu = torch.nn.RReLU(0.25, 0.5)
    history = train(model, [{}], optimizer={"type": "sgd", "lr": 1.0})
    slopes = -1 - history.state["w"]
    assert 0.25 <= slopes.min() < 0.26 and 0.49 < slopes.max() <= 0.5
    assert -slopes.sum() == pytest.approx(history.outputs[0]["loss"], rel=1e-5)
    assert evaluate(model, {})["loss"] == -0.375 * math.prod(SIZE)


def test_evaluate_has_no_dropout_and_changes_nothing():
    model, batches, program = with_dropout()
    compiled = autopar.compile(program, {"mesh": "dp=2", "optimizer": SGD})
    expected = models.gpt2(dropout=0.25).eval()(**batches[0]).loss.item()
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        assert trainer.evaluate(batches[0]) == {"loss": pytest.approx(expected, rel=1e-5)}
        assert_equal_states(trainer.state_dict(), model.state_dict())
        after_evaluating = trainer.step(batches[0])
    assert after_evaluating == train(model, batches[:1], program=program, mesh="dp=2").outputs[0]
