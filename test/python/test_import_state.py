"""What a program cannot follow from step to step is refused, with its line and a way out."""

import collections
import contextlib
import functools
import itertools
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import autopar
from autopar.torch_import.blame import blame
from training import SGD, assert_equal_states, assert_trains_like_pytorch, compile_model, train

X = {"x": torch.linspace(-1, 1, 8).view(2, 4)}


class Model(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.a, self.b = function, nn.Linear(4, 4), nn.Linear(4, 4)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x).square().mean()


def assert_refused(model, cause, loss=None):
    with pytest.raises(autopar.Error, match=rf"test_import_state\.py:\d+.*{cause}"):
        autopar.from_torch(model, X, loss=loss)


def _warm_up(self, x):
    self.steps += 1
    return self.a(x) * self.steps / 10


def _late_switch(self, x):
    self.steps += 1
    return self.a(x) if self.steps % 1000 else self.b(x)


def _late_stair(self, x):
    self.steps += 1
    return self.a(x) * 0.5 ** (self.steps // 1000)


def _alternate(self, x):
    self.steps = not self.steps
    return self.a(x) if self.steps else self.b(x)


def _only_in_evaluation(self, x):
    self.steps += self.training
    return self.a(x) if self.training else self.a(x) / (self.steps + 1)


@pytest.mark.parametrize(
    "function", [_warm_up, _late_switch, _late_stair, _alternate, _only_in_evaluation]
)
def test_a_python_value_that_steers_later_steps(function):
    model = Model(function, steps=0)
    assert_refused(model, "Python value.*'steps'.*register_buffer")
    assert model.steps is int("0")


def test_a_counter_in_a_class_or_an_array():
    class Counting(Model):
        calls = 0

    def in_class(self, x):
        type(self).calls += 1
        return self.a(x) * (self.calls < 1000)

    def in_array(self, x):
        self.calls[0] += 1
        return self.a(x) * float(self.calls[0] < 1000)

    assert_refused(Counting(in_class), "Python value.*'Counting.calls'")
    assert_refused(model := Model(in_array, calls=np.zeros(1)), "Python value.*'calls'")
    assert Counting.calls == model.calls[0] == 0


def test_a_growing_list_may_be_written_and_not_measured():
    def latest(self, x):
        self.history.append(self.a(x))
        return self.b(self.history[-1])

    def bank(self, x):
        self.history.append(1)
        return self.a(x) * (len(self.history) < 1000)

    assert_equal_states(train(Model(latest, history=[]), [X]).state, train(Model(_both), [X]).state)
    assert_refused(Model(bank, history=[]), "Python value.*'history'")


def test_a_counter_in_a_subclass_of_dict():
    def function(self, x):
        self.counts["steps"] += 1
        return self.a(x) * (self.counts["steps"] < 1000)

    assert_refused(model := Model(function, counts=collections.Counter()), "'counts.steps'")
    assert not model.counts


def test_state_that_no_attribute_shows():
    counter = itertools.count(1)
    assert_refused(Model(lambda self, x: self.a(x) * next(counter)), "another program each time")


def _recurrent(self, x):
    y = self.a(x) if self.hidden is None else self.a(x + self.hidden)
    self.hidden = y.detach()
    return y


def _in_a_list(self, x):
    self.hidden.append(self.a(x).detach())
    return self.a(x) * torch.stack(self.hidden).mean(0)


def _cached_weight(self, x):
    if self.hidden is None:
        self.hidden = self.a.weight.detach() * 2
    return self.a(x) @ self.hidden


def _tensor_counter(self, x):
    self.hidden += 1
    return self.a(x) if self.hidden.sum() < 1000 else self.b(x)


def _statistic_for_evaluation(self, x):
    if self.training:
        self.hidden.lerp_(self.a(x).detach(), 0.1)
    return self.a(x) if self.training else self.a(x) - self.hidden


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (_recurrent, None),
        (_recurrent, torch.zeros(2, 4)),
        (_in_a_list, []),
        (_cached_weight, None),
        (_tensor_counter, torch.zeros(())),
        (_statistic_for_evaluation, torch.zeros(2, 4)),
    ],
)
def test_a_tensor_that_is_carried_outside_the_buffers(function, start):
    model = Model(function, hidden=start)
    assert_refused(model, "carries a .*'hidden.*register_buffer")
    assert model.hidden is start
    assert not isinstance(start, list) or not start
    assert not isinstance(start, torch.Tensor) or not start.any()


OWN = random.Random(0), np.random.default_rng(0)


class RarelyTwo:
    """`random.choice` calls back into it before it draws."""

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        return 1 if index else 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: 2 if random.random() < 1e-9 else 1,
        lambda: 2 if random.randrange(10**9) == 0 else 1,
        lambda: random.choice(RarelyTwo()),
        lambda: np.random.beta(2, 2),
        lambda: 2 if OWN[0].random() < 1e-9 else 1,
        lambda: 2 if OWN[1].random() < 1e-9 else 1,
    ],
)
def test_a_draw_outside_pytorch(draw):
    assert_refused(Model(lambda self, x: self.a(x) * draw()), "random generator.*torch.rand")


@pytest.fixture
def drawing_thread():
    stop = threading.Event()

    def draw():
        while not stop.wait(0.001):
            random.random()
            np.random.rand()

    thread = threading.Thread(target=draw)
    thread.start()
    yield
    stop.set()
    thread.join()


def test_another_threads_draws_are_not_the_models(drawing_thread):
    assert "ap.linear" in str(autopar.from_torch(Model(_both), X))


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        ("random", lambda: random.randrange(10**9)),
        ("numpy.random", lambda: np.random.randint(10**9)),
        (r"OWN\[1\]", lambda: OWN[1].integers(10**9)),
    ],
)
def test_another_threads_draws_do_not_hide_the_models(drawing_thread, generator, draw):
    def function(self, x):
        y = _both(self, x)
        return y if draw() else -y

    with pytest.raises(
        autopar.Error, match=rf"\.py:{draw.__code__.co_firstlineno}: .*'{generator}'"
    ):
        autopar.from_torch(Model(function), X)


def _blame(run):
    return blame(lambda: run, {"generator": OWN[0].getstate}, {})


def test_threads_that_leave_the_generator_alone_cost_few_runs(drawing_thread):
    draws = []
    assert _blame(lambda: draws.append(OWN[0].random()))
    assert len(draws) == 4


def test_a_change_that_repeats_by_chance_is_not_blamed(drawing_thread):
    turns = itertools.count()

    def run():
        turn = next(turns)
        if turn == 1:
            OWN[0].random()
        if turn < 10:
            OWN[0].random()

    assert _blame(run) is None


def test_changes_that_wander_do_not_hide_one_that_stays(drawing_thread):
    turns = itertools.cycle(range(3))

    def run():
        turn = next(turns)
        for action in [OWN[0].random if n == turn else int for n in range(3)]:
            action()
        OWN[0].random()

    name, location = _blame(run)
    assert (name, location.line) == ("generator", run.__code__.co_firstlineno + 4)


def test_a_draw_that_cannot_matter_may_steer_the_model():
    def function(self, x):
        return self.b(x) if random.random() < 0 or np.random.uniform(0, 1) > 1 else self.a(x)

    assert_trains_like_pytorch(Model(function), [X] * 2)


def test_a_draw_that_the_model_repeats_by_its_seed():
    def function(self, x):
        state = torch.get_rng_state()
        first = torch.rand_like(x)
        torch.set_rng_state(state)
        return self.a(x) * (first - torch.rand_like(x))

    assert_refused(Model(function), "state of PyTorch's random generator")


def _both(self, x):
    return self.b(self.a(x))


def test_tensors_on_one_storage():
    model = Model(_both)
    model.b.weight = nn.Parameter(model.a.weight.T)
    assert_refused(model, r"'a.weight' and 'b.weight'.*storage.*tie them")
    model = Model(lambda self, x: self.a(x) @ self.view)
    model.view = model.a.weight.detach().T
    assert_refused(model, r"'a.weight' and 'view'.*storage")


def test_tensors_side_by_side_in_one_storage_are_independent():
    model = Model(_both)
    model.a.weight, model.b.weight = map(nn.Parameter, torch.randn(4, 8).chunk(2, 1))
    assert_trains_like_pytorch(model, [X] * 2)


def test_a_weight_that_comes_to_share_anothers_storage():
    def function(self, x):
        self.b.weight.data = self.a.weight.data
        return _both(self, x)

    assert_refused(Model(function), "share a storage.*clone")


def test_a_parameter_outside_the_model():
    teacher = nn.Linear(4, 4)

    def loss(model, batch):
        return F.mse_loss(model.a(batch["x"]), teacher(batch["x"]))

    assert_refused(Model(_both), "teacher.*no parameter of the model", loss)
    teacher.requires_grad_(False)
    assert "ap.constant" in str(autopar.from_torch(Model(_both), X, loss=loss))


def test_a_tensor_computed_from_a_parameter_beforehand():
    model = Model(lambda self, x: x @ self.merged)
    model.merged = model.a.weight @ model.b.weight
    assert_refused(model, "'merged' was computed from parameters")


def test_a_tensor_subclass_matters_only_if_it_changes_ops():
    class Tagged(nn.Parameter):
        pass

    class Louder(nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return super().__torch_function__(function, types, args, kwargs or {})

    model = Model(_both)
    model.a.weight = Tagged(model.a.weight.detach())
    assert_equal_states(train(model, [X]).state, train(Model(_both), [X]).state)
    model.a.weight = Louder(torch.eye(4))
    assert_refused(model, "'a.weight' is of the tensor subclass Louder")


def _node_hook(self, x):
    y = self.a(x).tanh()
    y.grad_fn.register_prehook(lambda gradients: (gradients[0] * 2,))
    return y


def _lossy(self, x):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.half, torch.Tensor.float):
        return _both(self, x)


def _own_backward(self, x):
    self.a(x).sum().backward()
    return self.b(x)


def _sets_a_gradient(self, x):
    y = self.a(x)
    y.register_hook(lambda gradient: setattr(self.b.bias, "grad", gradient[0]))
    return y


def _gradient_in_a_buffer(self, x):
    y = self.a(x)
    y.register_hook(lambda gradient: self.seen.copy_(gradient))
    return y


def _reads_what_it_wrote(self, x):
    def block(y):
        self.seen += 1
        return (y * self.seen.clone()).sin()

    return checkpoint(block, self.a(x), use_reentrant=False)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (_node_hook, "backward hook.*Tensor.register_hook"),
        (_lossy, "saved_tensors_hooks"),
        (_own_backward, r"backward\(\) itself"),
        (_sets_a_gradient, r"sets a parameter's \.grad"),
        (_gradient_in_a_buffer, "writes a gradient to 'seen'"),
        (_reads_what_it_wrote, "checkpointed function reads state"),
    ],
)
def test_other_ways_to_change_the_backward_pass(function, cause):
    assert_refused(Model(function, seen=nn.Buffer(torch.zeros(2, 4))), cause)


def _loop_variable(self, x, call):
    x = x + self.a.bias
    for layer in (self.a, self.b):
        x = call(lambda y: layer(y).sin(), x)  # noqa: B023
    return x


def _flag_within_a_step(self, x, call):
    def block(y):
        y = self.b(y)
        return y.sin() if self.flag else y.cos()

    self.flag = True
    y = call(block, self.a(x))
    self.flag = False
    return call(block, y)


def _overwritten_weight(self, x, call):
    y = call(lambda y: self.b(y.sin()).sin(), self.a(x))
    self.b.bias.data.add_(1)
    return y


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("function", [_loop_variable, _flag_within_a_step, _overwritten_weight])
def test_a_checkpoint_that_pytorch_would_recompute_differently(function, reentrant):
    call = functools.partial(checkpoint, use_reentrant=reentrant)
    assert_refused(Model(functools.partial(function, call=call)), "changes before PyTorch recomp")


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_recomputed_under_its_own_autocast_and_guards(reentrant):
    def block(self, y):
        if y.isnan().any():
            raise ValueError("not a number")
        return F.dropout(self.b(y), 0.5).sin()

    def function(self, x, call):
        with torch.autocast("cpu", torch.bfloat16):
            return call(block, self, call(block, self, self.a(x))).float()

    calls = functools.partial(checkpoint, use_reentrant=reentrant), lambda f, *args: f(*args)
    kept, plain = (train(Model(functools.partial(function, call=f)), [X] * 2) for f in calls)
    # The two uses' gradients are added in f32 here, and in bf16 there.
    torch.testing.assert_close(kept.state, plain.state, rtol=0, atol=1e-3)


def _collects(self, x):
    def block(y):
        self.features.append(self.b(y).sin())
        return self.features[-1]

    y = checkpoint(block, self.a(x), use_reentrant=False) + sum(self.features)
    self.features.clear()
    return y


def _scales_in_both_contexts(self, x):
    @contextlib.contextmanager
    def doubled():
        self.scale = 2
        try:
            yield
        finally:
            self.scale = 1

    options = {"use_reentrant": False, "context_fn": lambda: (doubled(), doubled())}
    return checkpoint(lambda y: (self.b(y) * self.scale).sin(), self.a(x), **options)


@pytest.mark.parametrize("function", [_collects, _scales_in_both_contexts])
def test_a_checkpoint_may_use_python_state_that_pytorch_keeps_right(function):
    assert_trains_like_pytorch(Model(function, features=[], scale=1), [X] * 2)


@pytest.mark.parametrize("outside", [True, False])
def test_a_hook_that_would_see_a_gradient_in_parts(outside):
    def function(self, x):
        y = checkpoint(self.b, self.a(x), use_reentrant=True)
        return self.b(y) if outside else checkpoint(self.b, y, use_reentrant=True)

    model = Model(function)
    model.b.weight.register_hook(torch.sign)
    assert_refused(model, "'b.weight' is used both.*use_reentrant=False")


def test_a_hook_on_a_weight_that_one_reentrant_checkpoint_uses_twice():
    model = Model(lambda m, x: checkpoint(lambda y: m.b(m.b(y)), m.a(x), use_reentrant=True))
    model.b.weight.register_hook(torch.sign)
    assert autopar.verify(model, X, {"optimizer": SGD}).agrees


def test_hooks_on_modules_and_on_accumulated_gradients():
    model = Model(_both)
    model.b.register_full_backward_hook(lambda _, gradients, __: (gradients[0] * 2,))
    assert_refused(model, "backward hook on a module")
    model = Model(_both)
    model.a.bias.register_post_accumulate_grad_hook(lambda bias: None)
    assert_refused(model, "accumulated.*register_hook")


def test_saved_tensors_may_be_offloaded():
    def function(self, x):
        with torch.autograd.graph.save_on_cpu():
            return _both(self, x)

    assert_trains_like_pytorch(Model(function), [X] * 2)


def test_evaluation_calls_train_and_leaves_no_trace_of_it():
    class Merged(nn.Linear):
        """As LoRA layers do, it adds its update to the weight for inference."""

        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += (-1 if mode else 1) * self.bias.outer(self.bias)
            return super().train(mode)

    model = Model(_both)
    model.b = Merged(4, 4)
    weight = model.b.weight.clone()
    with autopar.Trainer(compile_model(model, X), model.state_dict()) as trainer:
        assert model.b.training
        assert torch.equal(model.b.weight, weight)
        assert trainer.evaluate(X)["loss"] == pytest.approx(model.eval()(**X).item())


def test_a_cache_outside_the_model_is_left_with_real_values():
    @functools.cache
    def table(width):
        values = torch.arange(width).cos()
        values[1:] += torch.tensor([2.0, 3, 4])
        return values

    model = Model(lambda self, x: self.a(x) * table(4))
    history = train(model, [X])
    assert type(table(4)) is torch.Tensor
    assert torch.equal(table(4), table.__wrapped__(4))
    assert history.outputs[0]["loss"] == pytest.approx(model(**X).item())
