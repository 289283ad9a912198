"""The step of a PyTorch optimizer, traced, against the same step in PyTorch."""

import copy
import inspect
import math
import random
from math import sqrt

import numpy as np
import pytest
import torch
from torch import optim
from transformers.optimization import Adafactor

import autopar
from own_loop import HYBRID, SERIAL, ZERO, assert_same_loop, eager_step, listed
from stack import most, stack

MODEL, BATCHES = stack().model, stack().batches


def groups(model):
    weights, biases = ([x for x in model.parameters() if x.dim() == n] for n in (2, 1))
    return [{"params": weights}, {"params": biases, "lr": 0.003}]


def decaying(model, optimizers):
    return optim.lr_scheduler.LambdaLR(listed(optimizers)[0], lambda n: 1 / (1 + n)).step


class Own(optim.Optimizer):
    """Calls `update(optimizer, group, parameter, state)` for each parameter with a gradient."""

    def __init__(self, model, update, **defaults):
        super().__init__(model.parameters(), {"lr": 0.05, **defaults})
        self.update, self.calls = update, 0

    @torch.no_grad()
    def step(self):
        self.calls += 1
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.update(self, group, p, self.state[p])


def old_adam(_, group, p, state):
    if len(state) == 0:
        state.update(step=0, mean=torch.zeros_like(p.data), square=torch.zeros_like(p.data))
    state["step"] += 1
    state["mean"].mul_(0.9).add_(p.grad.data, alpha=0.1)
    state["square"] = 0.99 * state["square"] + 0.01 * p.grad**2
    size = group["lr"] * math.sqrt(1 - 0.99 ** state["step"]) / (1 - 0.9 ** state["step"])
    p.data.addcdiv_(state["mean"], state["square"].sqrt().add_(1e-3), value=-size)


def trust_ratio(_, group, p, state):
    weight, gradient = p.norm(), p.grad.norm()
    state["ratio"] = 1 if weight < 0.5 or gradient == 0 else weight / gradient
    p.data = p - group["lr"] * state["ratio"] * p.grad


@torch.compile(backend="eager")
def unit(x):
    return x / x.norm()


def numbers(_, group, p, state):
    step = state["step"] = state.get("step", 0) + 1
    rate = np.sqrt(group["lr"]) * np.float64(2) * 2**-step * 10 ** (4 * step) / 1e4**step
    p.add_(unit(p.grad), alpha=-rate * p.norm())


def lookahead(optimizer, group, p, state):
    slow = state.setdefault("master", [p.detach().clone()])
    p.add_(p.grad, alpha=-group["lr"] / max(1, optimizer.calls - 2))
    if optimizer.calls % group["k"] == 0:
        p.copy_(slow[0].lerp_(p, 0.5))


class Normalized(optim.Optimizer):
    """One norm over all parameters, and a count in the group."""

    def __init__(self, model):
        super().__init__(
            model.parameters(), {"lr": torch.tensor(0.05, dtype=torch.float64), "n": 0}
        )

    def step(self):
        (group,) = self.param_groups
        gradients = [p.grad for p in group["params"]]
        norm = sum(g.square().sum().item() for g in gradients) ** 0.5
        group["n"] += 1
        with torch.no_grad():
            steps = torch._foreach_div(gradients, [min(norm, group["n"])] * len(gradients))
            torch._foreach_add_(group["params"], steps, alpha=-group["lr"].item())


PYTORCHS = {
    "Adadelta": {"lr": 0.5},
    "Adafactor": {"lr": 0.9, "weight_decay": 0.1},
    "Adagrad": {"lr_decay": 0.1, "initial_accumulator_value": 0.2},
    "Adam": {"amsgrad": True, "weight_decay": 0.1, "maximize": True, "foreach": True},
    "AdamW": {"lr": 0.01, "fused": True},
    "Adamax": {},
    "ASGD": {"t0": 2},
    "NAdam": {"weight_decay": 0.1, "decoupled_weight_decay": True},
    "RAdam": {"betas": (0.9, 0.9)},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Rprop": {},
    "SGD": {"lr": 0.1, "momentum": 0.9, "dampening": 0.3},
}
OPTIMIZERS = {
    name: lambda model, name=name: getattr(optim, name)(groups(model), **PYTORCHS[name])
    for name in PYTORCHS
} | {
    "transformers_adafactor": lambda model: Adafactor(model.parameters(), beta1=0.5),
    "decayed_adafactor": lambda model: Adafactor(
        model.parameters(), 0.1, weight_decay=0.1, relative_step=False
    ),
    "tensor_rate": lambda model: optim.Adam(model.parameters(), torch.tensor(0.01)),
    "numbers": lambda model: Own(model, numbers),
    "old_adam": lambda model: Own(model, old_adam),
    "trust_ratio": lambda model: Own(model, trust_ratio),
    "lookahead": lambda model: Own(model, lookahead, k=3),
    "normalized": Normalized,
}


@pytest.fixture
def in_f64():
    """Some optimizers keep scalars in the default type."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_trains_as_in_pytorch_and_hands_its_state_back(name, in_f64):
    strategy = [ZERO, HYBRID][list(OPTIMIZERS).index(name) % 2]
    between = None if name == "transformers_adafactor" else decaying
    got, wanted, _ = assert_same_loop(MODEL, OPTIMIZERS[name], BATCHES, strategy, between)
    states = [each.state_dict()["state"] for each in (got, wanted)]
    for a, b in zip(*(dict(sorted(each.items())).values() for each in states), strict=True):
        assert a.keys() == b.keys()
        for key in a:
            torch.testing.assert_close(
                *(
                    torch.as_tensor(x[key][0] if key == "master" else x[key]).double()
                    for x in (a, b)
                )
            )
    assert getattr(got, "calls", 0) == getattr(wanted, "calls", 0)


@pytest.mark.parametrize("name", ["AdamW", "SGD", "Adagrad", "old_adam", "lookahead"])
def test_a_run_moves_here_and_back(name):
    wanted, model = copy.deepcopy(MODEL), copy.deepcopy(MODEL)
    eager, optimizer = OPTIMIZERS[name](wanted), OPTIMIZERS[name](model)
    for batch in BATCHES:
        eager_step(wanted, eager, batch)
    eager_step(model, optimizer, BATCHES[0])
    with autopar.parallelize(model, optimizer, ZERO) as trainer:
        trainer.step(BATCHES[1])
        saved = copy.deepcopy(
            (model.state_dict(), optimizer.state_dict(), vars(optimizer).get("calls"))
        )
        trainer.step(BATCHES[6])
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
        optimizer.calls = saved[2]
        list(trainer.steps(BATCHES[2:5]))
    for batch in BATCHES[5:]:
        eager_step(model, optimizer, batch)
    torch.testing.assert_close(model.state_dict(), wanted.state_dict(), rtol=1e-9, atol=1e-12)


def test_every_setting_may_follow_a_schedule(recwarn):
    def between(model, optimizer):
        cycle = optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=9)

        def after():
            cycle.step()
            # Adam takes another path without it.
            optimizer.param_groups[0]["weight_decay"] = 0.1 * (cycle.last_epoch % 3)

        return after

    assert_same_loop(MODEL, lambda m: optim.Adam(groups(m)), BATCHES, ZERO, between, clip_norm=0.5)
    assert not [each for each in recwarn if "lr_scheduler" in str(each.message)]


def test_parameters_may_join_and_leave():
    def make(model):
        model.blocks[0].requires_grad_(False)
        return optim.SGD(model.blocks[1].parameters(), 0.1, momentum=0.9, dampening=0.5)

    def between(model, optimizer):
        changes = [
            lambda: model.blocks[0].requires_grad_(True),
            lambda: optimizer.add_param_group({"params": model.blocks[0].up.parameters()}),
            lambda: model.blocks[1].down.requires_grad_(False),
        ]
        return lambda: changes and changes.pop(0)()

    assert_same_loop(MODEL, make, BATCHES[:5], ZERO, between)


def test_zero_divides_the_state_and_muons_matmuls():
    model, reports = stack(width=48, dtype=torch.float32).model, []
    for strategy in (SERIAL, ZERO):
        own = copy.deepcopy(model)
        weights, biases = groups(own)
        optimizers = [optim.Muon([weights]), optim.Adam([biases])]
        with autopar.parallelize(own, optimizers, strategy) as trainer:
            trainer.step({name: x[:3] for name, x in model.batches[0].items()})
            reports.append(trainer.report())
    for field in ("optimizer_bytes", "flops"):
        assert most(reports[1], field) < 0.35 * most(reports[0], field), field


def test_a_16_bit_model_has_masters():
    model = copy.deepcopy(stack(dtype=torch.float32).model).bfloat16()
    before = copy.deepcopy(model.state_dict())
    batch = {name: x.bfloat16() for name, x in BATCHES[0].items()}
    optimizer = optim.AdamW(model.parameters(), 1e-4)
    with autopar.parallelize(model, optimizer, ZERO) as trainer:
        list(trainer.steps([batch] * 40))
    # One step alone is too small to change a weight above 1/16.
    name = "blocks.0.up.weight"
    assert (model.state_dict()[name] != before[name]).float().mean() > 0.9
    eager_step(model, optimizer, batch)


def test_checkpoints_of_the_strategys_adamw_serve_pytorchs(tmp_path):
    with autopar.Trainer(stack().compile(optimizer={"type": "adamw"}), MODEL.state_dict()) as first:
        list(first.steps(BATCHES[:2]))
        first.save(tmp_path, {"epoch": 1})
        wanted = [first.step(batch)["loss"] for batch in BATCHES[2:]]
    model = copy.deepcopy(MODEL)
    with autopar.parallelize(model, optim.AdamW(model.parameters()), HYBRID) as trainer:
        assert trainer.load(tmp_path).status == {"epoch": 1}
        assert [x["loss"] for x in trainer.steps(BATCHES[2:])] == pytest.approx(wanted, rel=1e-10)


OUTSIDE = {"count": 0, "sum": torch.zeros((), dtype=torch.float64)}


def converts(_, group, p, state):
    p.sub_(p.grad / float(p.norm()))


def factorizes(_, group, p, state):
    p.sub_(torch.linalg.svdvals(p.grad.view(len(p), -1)).sum())


def counts_outside(_, group, p, state):
    OUTSIDE["count"] += 1
    p.sub_(p.grad / OUTSIDE["count"])


def writes_outside(_, group, p, state):
    OUTSIDE["sum"].add_(p.grad.sum())


def grows(_, group, p, state):
    state.setdefault("history", []).append(p.grad.clone())


def aliases(_, group, p, state):
    state["z"] = p.sub_(p.grad).data


def shares(_, group, p, state):
    if not state:
        state["a"] = state["b"] = torch.zeros_like(p)
    p.sub_(state["a"].add_(p.grad) + state["b"])


def draws(_, group, p, state):
    p.sub_(p.grad * (random.random() < 0.999))


def on_the_parameter(_, group, p, state):
    p.mean_gradient = getattr(p, "mean_gradient", 0) + p.grad


@pytest.mark.parametrize(
    ("update", "message", "has_line"),
    [
        (converts, "only the running step knows", True),
        (factorizes, "is not supported", True),
        (counts_outside, "a Python value outside|step changes", False),
        (writes_outside, "neither the model's nor its own", True),
        (grows, r"\['history'\]\[1\] changes again", False),
        (aliases, "shares its memory", True),
        (shares, r"\['a'\] shares its memory with .*\['b'\]", False),
        (draws, "changes 'random'", False),
        (on_the_parameter, "changes '.*mean_gradient'", False),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_what_cannot_be_traced_is_refused_with_its_line(update, message, has_line):
    model = copy.deepcopy(MODEL)
    optimizer = Own(model, update)
    line = inspect.getsourcelines(update if has_line else Own.step)[1] + has_line
    with pytest.raises(autopar.Error, match=rf"(?s)traced_optimizers.py:{line}: .*({message})"):
        autopar.parallelize(model, optimizer, SERIAL).step(BATCHES[0])
    assert (optimizer.calls, optimizer.state, OUTSIDE["sum"]) == (0, {}, 0)
    assert not any(vars(p) for p in model.parameters())


def test_a_setting_that_python_needs_cannot_change_for_ever():
    def update(_, group, p, state):
        p.sub_(sqrt(group["lr"]) * p.grad)

    make = lambda model: Own(model, update)  # noqa: E731
    assert_same_loop(MODEL, make, BATCHES[:2], SERIAL, decaying)
    with pytest.raises(autopar.Error, match=r"optimizers.py:\d+: .* each change compiles"):
        assert_same_loop(MODEL, make, BATCHES * 2, SERIAL, decaying)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda model: optim.LBFGS(model.parameters()), "LBFGS.*closure"),
        (lambda model: [optim.SGD(model.parameters())] * 2, "is in two optimizers"),
        (lambda model: optim.SGD(MODEL.parameters()), "none of the model's parameters"),
        (lambda model: optim.SGD, "must be a torch.optim.Optimizer"),
    ],
)
def test_an_unfit_optimizer_is_refused(make, message):
    model = copy.deepcopy(MODEL)
    with pytest.raises(autopar.Error, match=message):
        autopar.parallelize(model, make(model), SERIAL).step(BATCHES[0])
