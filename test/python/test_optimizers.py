"""Each optimizer against torch.optim or its formula, in f64."""

import copy
import functools

import pytest
import torch

import autopar
from models import Expression, Regression, regression_batches
from training import History, assert_same_training, assert_trains_like_pytorch, train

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


def assert_like_pytorch(name, **options):
    options |= {"program": program(), "optimizer": OPTIMIZERS[name]}
    assert_trains_like_pytorch(Regression(), regression_batches(), **options)


@pytest.mark.parametrize("strategy", [{}, SPLIT], ids=["serial", "split"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_matches_torch_optim(name, strategy):
    assert_like_pytorch(name, **strategy)


@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_a_learning_rate_holds_for_one_step(name):
    assert_like_pytorch(name, rates=[0.3, None, 0.0, 0.01], **SPLIT)


def test_a_zero_gradient_still_decays_its_weight():
    model = Expression(lambda w, x: (w * 0 + x).sum(), w=torch.ones(3, dtype=torch.float64))
    batches = [{"x": torch.ones(3, dtype=torch.float64)}] * 2
    assert_trains_like_pytorch(model, batches, optimizer=OPTIMIZERS["adamw"])


@pytest.mark.parametrize(
    "strategy",
    [
        {},
        {"mesh": "dp=2", "sharding": {"stage": 3}, "micro_batches": 2},
        {"mesh": "dp=2", "communication": {"local_sgd": {}}},
    ],
    ids=str,
)
def test_a_gradient_that_folds_to_zero_is_not_a_missing_one(strategy, tmp_path):
    (tmp_path / "model.mlir").write_text("""
        !t = tensor<4xf64>
        ap.global input @x : !t
        ap.global parameter @folded : !t
        ap.global parameter @marked : !t {has_gradient}
        ap.global parameter @stopped : !t
        ap.entry @train {
          %x = ap.read @x : !t
          %folded = ap.read @folded : !t
          %stopped = ap.read @stopped : !t
          %always = ap.constant dense<true> : tensor<4xi1>
          %chosen = ap.select %always, %x, %folded : !t
          %fixed = ap.stop_gradient %stopped : !t
          %terms = ap.mul %chosen, %fixed : !t
          %loss = ap.reduce sum %terms dims [0] : !t -> tensor<f64>
          ap.output "loss", %loss : tensor<f64>
        }""")
    strategy = {"optimizer": {"type": "sgd", "lr": 1, "weight_decay": 0.25}, **strategy}
    compiled = autopar.compile(autopar.load_program(tmp_path / "model.mlir"), strategy)
    ones = torch.ones(4, dtype=torch.float64)
    with autopar.Trainer(compiled, dict.fromkeys(["folded", "marked", "stopped"], ones)) as trainer:
        trainer.step({"x": ones})
        state = {name: set(w.tolist()) for name, w in trainer.state_dict().items()}
    assert state == {"folded": {0.75}, "marked": {0.75}, "stopped": {1}}


SHARDED = {"mesh": "dp=3", "sharding": {"stage": 2}}


def train_with(model, step):
    """`step(count)` updates the model from its gradients."""
    outputs = []
    for count, batch in enumerate(regression_batches(), 1):
        model.zero_grad()
        loss = model(**batch)
        loss.backward()
        outputs.append({"loss": loss.item()})
        with torch.no_grad():
            step(count)
    return History(outputs, model.state_dict())


@pytest.mark.parametrize("strategy", [{}, SPLIT, SHARDED], ids=["serial", "split", "sharded"])
def test_lamb_matches_its_formula(strategy):
    start = Regression()
    start.layers[0].bias.data.zero_()
    model = copy.deepcopy(start)
    moments = dict.fromkeys(model.state_dict(), (0, 0))

    def step(count):
        for name, w in model.named_parameters():
            m, v = moments[name]
            m, v = moments[name] = 0.9 * m + 0.1 * w.grad, 0.999 * v + 0.001 * w.grad**2
            u = m / (1 - 0.9**count) / ((v / (1 - 0.999**count)).sqrt() + 1e-8)
            u += 0 if name.endswith("bias") else 0.3 * w
            w -= 0.02 * (w.norm() / u.norm() if w.any() and u.any() else 1) * u

    lamb = {"type": "lamb", "lr": 0.02, "weight_decay": 0.3, "no_decay": ["*.bias"]}
    actual = train(start, regression_batches(), program=program(), optimizer=lamb, **strategy)
    assert_same_training(start, actual, train_with(model, step))


@pytest.mark.parametrize("strategy", [{}, SHARDED], ids=["serial", "sharded"])
@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
def test_no_decay_is_a_parameter_group_without_decay(kind, strategy):
    model = Regression()
    decayed, *spared = model.parameters()
    groups = [{"params": [decayed]}, {"params": spared, "weight_decay": 0}]
    stepper = getattr(torch.optim, kind)(groups, lr=0.02, weight_decay=0.3)
    expected = train_with(model, lambda count: stepper.step())

    optimizer = {"type": kind, "lr": 0.02, "weight_decay": 0.3, "no_decay": ["*.bias", "*.2.*"]}
    batches = regression_batches()
    actual = train(Regression(), batches, program=program(), optimizer=optimizer, **strategy)
    assert_same_training(Regression(), actual, expected)


def grouped_like_pytorch(start, optimizer, steppers, strategy):
    model, batches = copy.deepcopy(start), regression_batches()
    batches = [{k: x.to(next(start.parameters()).dtype) for k, x in b.items()} for b in batches]
    made, outputs = steppers(model), []
    schedules = [torch.optim.lr_scheduler.LambdaLR(x, lambda n: 1 / (1 + n)) for x in made]
    for batch in batches:
        model.zero_grad()
        model(**batch).backward()
        outputs.append({})
        for each in (*made, *schedules):
            each.step()
    rates = [optimizer["lr"] / (1 + n) for n in range(len(batches))]
    actual = train(start, batches, optimizer=optimizer, rates=rates, **strategy)
    return actual, History(outputs, model.state_dict())


@pytest.mark.parametrize("strategy", [SPLIT, SHARDED], ids=["split", "sharded"])
def test_groups_of_several_types_follow_the_learning_rate(strategy):
    optimizer = {"type": "adafactor", "lr": 0.9, "weight_decay": 0.1, "d": 1.1}
    optimizer["groups"] = [
        {"params": "*.0.bias", "lr": 0.05, "beta2_decay": -0.5},
        {"params": ["*.bias"], "type": "sgd", "momentum": 0.5, "nesterov": True},
    ]

    def steppers(model):
        first, first_bias, second, second_bias = model.parameters()
        groups = [{"params": [first, second]}]
        groups += [{"params": [first_bias], "lr": 0.05, "beta2_decay": -0.5}]
        return [
            torch.optim.Adafactor(groups, lr=0.9, weight_decay=0.1, d=1.1),
            torch.optim.SGD([second_bias], lr=0.9, momentum=0.5, nesterov=True),
        ]

    assert_same_training(
        Regression(), *grouped_like_pytorch(Regression(), optimizer, steppers, strategy)
    )


@pytest.mark.parametrize("adjust", ["original", "match_rms_adamw"])
def test_muon_works_on_full_matrices(adjust):
    start, settings = Regression().float(), {"lr": 0.05, "adjust_lr_fn": adjust}
    optimizer = {"type": "muon", **settings, "groups": [{"params": "*.bias", "type": "adamw"}]}

    def steppers(model):
        weights, biases = ([x for x in model.parameters() if x.dim() == n] for n in (2, 1))
        return [torch.optim.Muon(weights, **settings), torch.optim.AdamW(biases, lr=0.05)]

    for strategy in (SPLIT, SHARDED):
        actual, expected = grouped_like_pytorch(start, optimizer, steppers, strategy)
        for name, first in start.state_dict().items():
            # The iteration is in bf16.
            error = (actual.state[name] - expected.state[name]).norm()
            assert error < 0.05 * (expected.state[name] - first).norm(), name
    assert autopar.verify(program(), SHARDED | {"optimizer": optimizer})


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ({"type": "muon"}, "'layers.0.bias' has 1 dimension; give it another type"),
        ({"type": "adam", "groups": [{"lr": 1}]}, r"'optimizer.groups\[0\].params' is missing"),
        ({"type": "adam", "groups": [{"params": "*.bais"}]}, "matches no parameter"),
        ({"type": "adam", "groups": [{"params": "*"}, {"params": "*.bias"}]}, r"\[1\] is empty"),
        ({"type": "adam", "groups": [{"params": "*", "clip_norm": 1}]}, "takes no 'clip_norm'"),
        ({"type": "sgd", "lr": 0, "groups": [{"params": "*", "lr": 1}]}, "cannot be 0"),
        ({"type": "sgd", "nesterov": True}, "needs a momentum"),
        ({"type": "adam", "params": "*"}, "takes no 'params'"),
        ({"type": "program"}, "it has no ap.optimizer"),
    ],
)
def test_a_faulty_optimizer_is_refused(optimizer, message):
    with pytest.raises(autopar.Error, match=message):
        autopar.compile(program(), {"optimizer": optimizer})
