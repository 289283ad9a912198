"""A traced step follows what the user puts into an optimizer, before and between the steps."""

import copy
import functools
import itertools
import types

import numpy as np
import pytest
import torch
from torch import nn, optim

import autopar
from own_loop import SERIAL, assert_same_loop, sgd
from stack import stack

MODEL, BATCHES = stack(layers=1).model, stack(layers=1).batches[:5]


def first(optimizer):
    return optimizer.param_groups[0]["params"][0]


class Configurable(optim.Optimizer):
    def __init__(self, model):
        super().__init__(model.parameters(), {"lr": np.array(0.05), "table": np.ones(1)})
        self.masks = {p: torch.ones_like(p) for p in model.parameters()}
        self.args, self.skipped, self._is_warm = types.SimpleNamespace(scale=1.0), set(), False

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for p in (p for p in group["params"] if id(p) not in self.skipped):
            state = self.state[p]
            if "z" not in state:
                state["z"] = p.clone()
            rate = group["lr"] * group.get("scale", 1) * group["table"][0] * self.args.scale
            rate = rate * state.get("scale", 1) * getattr(p, "scale", 1) * (1 + self._is_warm)
            p.lerp_(state["z"].sub_(p.grad * self.masks[p] * rate), 0.5)
            if "mask" in state:
                p.mul_(state["mask"])


def halve_gradient(optimizer, *_):
    first(optimizer).grad.mul_(0.5)


CHANGES = {
    "nothing": lambda x: None,
    "a_tensor_in_the_state": lambda x: x.state[first(x)].update(mask=first(x).detach().abs()),
    "a_number_in_the_state": lambda x: x.state[first(x)].update(scale=0.1),
    "a_reset": lambda x: x.state.clear(),
    "through_data": lambda x: [state["z"].data.zero_() for state in x.state.values()],
    "a_new_key": lambda x: x.param_groups[0].update(scale=0.1),
    "an_array": lambda x: x.param_groups[0]["table"].fill(0.1),
    "a_rate_as_an_array": lambda x: x.param_groups[0].update(lr=np.array(0.01)),
    "a_private_flag": lambda x: setattr(x, "_is_warm", True),
    "a_namespace": lambda x: setattr(x.args, "scale", 0.1),
    "a_set": lambda x: x.skipped.add(id(first(x))),
    "an_attribute_of_a_parameter": lambda x: setattr(first(x), "scale", 0.1),
    "a_mask": lambda x: (x.state_dict(), x.masks[first(x)][0].zero_()),
    "a_hook": lambda x: x.register_step_pre_hook(halve_gradient),
}


@pytest.mark.parametrize("when", [0, 2])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect(name, when):
    def between(_, optimizer):
        def after():
            if next(steps) == when:
                CHANGES[name](optimizer)

        steps = itertools.count()
        after()
        return after

    assert_same_loop(MODEL, Configurable, BATCHES, SERIAL, between)


class Lookahead(optim.Optimizer):
    """Like many wrappers, it does not call its base's `__init__`."""

    def __init__(self, model):
        self.base, self.count = optim.SGD(model.parameters(), 0.1, 0.9, dampening=0.5), 0
        self.param_groups, self.state = self.base.param_groups, self.base.state
        self.slow = {p: p.detach().clone() for p in model.parameters()}
        self.zero_grad = self.base.zero_grad

    def state_dict(self):
        return self.base.state_dict()

    @torch.no_grad()
    def step(self):
        self.base.step()
        self.count += 1
        if self.count % 2 == 0:
            for p, slow in self.slow.items():
                p.copy_(slow.lerp_(p, 0.5))


def test_a_wrapper_starts_and_shows_the_state_of_its_base():
    seen = []

    def between(_, optimizer):
        return lambda: seen.append(copy.deepcopy(optimizer.state_dict()["state"]))

    assert_same_loop(MODEL, Lookahead, BATCHES, SERIAL, between)
    torch.testing.assert_close(seen[len(BATCHES) :], seen[: len(BATCHES)])


def test_a_wrapped_step_sees_all_gradients_and_the_models_attributes():
    def make(model):
        optimizer = sgd(model)
        optim.lr_scheduler.ConstantLR(optimizer)
        inner, model.limit = optimizer.step, 0.1

        @functools.wraps(inner)
        def step():
            nn.utils.clip_grad_norm_(model.parameters(), model.limit)
            inner()

        optimizer.step = step
        return optimizer

    def between(model, _):
        return lambda: setattr(model, "limit", 0.02)

    assert_same_loop(MODEL, make, BATCHES, SERIAL, between)


def test_a_hook_that_counts_or_reads_other_gradients_is_refused():
    model, count, calls = copy.deepcopy(MODEL), itertools.count(), 0

    optimizer = optim.SGD(model.blocks[0].up.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 9)

    def counts(*_):
        nonlocal calls
        calls += 1

    for hook, message in [
        (counts, "changes 'calls'"),
        (lambda *_: next(count), "changes 'count'"),
        (lambda *_: scheduler.step(), "changes 'scheduler.last_epoch'"),
        (lambda *_: nn.utils.clip_grad_norm_(model.parameters(), 1), "pass clip_norm"),
    ]:
        with optimizer.register_step_post_hook(hook), pytest.raises(autopar.Error, match=message):
            autopar.parallelize(model, optimizer, SERIAL).step(BATCHES[0])
    assert (calls, scheduler.last_epoch) == (0, 0)
