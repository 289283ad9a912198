"""Under `amp`, what the model or PyTorch's autocast keeps in f32 stays in f32."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import autopar
from models import Expression
from training import assert_trains_like_pytorch, evaluate

# 1000 + 1/8 is 1000 in both 16-bit types, and 300 squared is infinite in f16.
FINE = {"x": torch.tensor([[1000.125, 0], [0, 1000.375]])}
LARGE = {"x": torch.tensor([[300.0, 1], [2, 280]])}


def output_of(function, batch, **amp):
    model = Expression(lambda x, w: {"y": function(x, w), "lowered": x @ w}, w=torch.eye(2))
    return evaluate(model, batch, amp=amp)["y"]


def _only_if_on():
    is_on = torch.is_autocast_enabled("cpu")
    return torch.autocast("cpu", enabled=False) if is_on else contextlib.nullcontext()


class InF32(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(context, x, w):
        return x @ w


def _within(block):
    def multiply(x, w):
        with block():
            return x @ w

    return multiply


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize(
    "function",
    [
        _within(lambda: torch.autocast("cpu", enabled=False)),
        _within(lambda: torch.autocast("cuda", enabled=False)),
        _within(_only_if_on),
        torch.autocast("cpu", enabled=False)(torch.matmul),
        InF32.apply,
    ],
    ids=["cpu", "cuda", "only_if_on", "decorator", "custom_fwd"],
)
def test_a_matmul_without_autocast_is_exact(function, level):
    assert torch.equal(output_of(function, FINE, level=level), FINE["x"])


def test_a_matmul_after_float_is_not():
    result = output_of(lambda x, w: x.float() @ w.float(), FINE)
    assert torch.equal(result, FINE["x"].bfloat16().float())


@pytest.mark.parametrize(
    "function",
    [
        lambda h: h.float() * h.float(),
        lambda h: h.to(torch.float32).T * h.detach(),
        lambda h: h.detach().type(torch.float32).T * h,
        lambda h: h.to(torch.float32, copy=True) * h,
        lambda h: h.type("torch.FloatTensor") * h,
        lambda h: h.type_as(LARGE["x"]) * h,
        lambda h: h.to(h.float()) * h,
        lambda h: torch.as_tensor(h, dtype=torch.float32) * h,
        lambda h: torch.empty(2, 2).copy_(h) * h,
        lambda h: (h + torch.zeros(2)) * h,
        lambda h: torch.zeros(2, 2).add_(h) * h,
        lambda h: torch.full_like(h, 300, dtype=torch.float32) * h,
        lambda h: F.mse_loss(h, -h, reduction="none"),
        lambda h: torch.cdist(h, -h, compute_mode="use_mm_for_euclid_dist"),
        lambda h: h.prod(0, keepdim=True) * h,
    ],
)
def test_an_upcast_or_autocasts_list_prevents_overflow(function):
    result = output_of(lambda x, w: function(x @ w), LARGE, dtype="f16")
    torch.testing.assert_close(result, function(LARGE["x"]))


@pytest.mark.parametrize(
    "function",
    [
        lambda h: h.type_as(-h) * h,
        lambda h: (h + h.new_zeros(2)) * h,
        lambda h: h * torch.ones(()) * h,
    ],
)
def test_what_autocast_leaves_in_16_bits_stays_there(function):
    assert output_of(lambda x, w: function(x @ w), LARGE, dtype="f16").isinf().any()


def test_a_model_is_not_told_of_autocast_if_it_would_compute_something_else():
    model = Expression(lambda x: x * (2 if torch.is_autocast_enabled("cpu") else 3))
    with autopar.Trainer(autopar.compile(autopar.from_torch(model, FINE)), {}) as trainer:
        assert torch.equal(trainer.evaluate(FINE)["output"], FINE["x"] * 3)


def test_a_models_own_autocast_converts():
    model = Expression(_within(lambda: torch.autocast("cpu", torch.bfloat16)), w=torch.eye(2))
    compiled = autopar.compile(autopar.from_torch(model, FINE))
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        assert torch.equal(trainer.evaluate(FINE)["output"], model(**FINE))


def test_one_path_for_autocast_does_not_hide_another_request_for_f32():
    def function(x, w):
        x = x.bfloat16().float() if torch.is_autocast_enabled("cpu") else x
        return _within(_only_if_on)(x, w)

    assert torch.equal(output_of(function, FINE), FINE["x"])


def test_a_hook_on_an_upcast_is_on_the_tensor_itself():
    def function(x, w):
        y = x @ w
        y.float().register_hook(torch.neg)
        return y.sum()

    assert_trains_like_pytorch(Expression(function, w=torch.eye(2)), [LARGE])


def _sets_requires_grad(x, w, upcast):
    y = x * 2
    upcast(y, w).requires_grad_()
    return torch.autograd.grad((y @ w).sin().sum(), y, create_graph=True)[0].sum()


def _asks_for_the_gradient(x, w, upcast):
    y = x @ w
    return torch.autograd.grad(y.sin().sum(), upcast(y, w), create_graph=True)[0].sum()


def _changes_the_shape(x, w, upcast):
    y = x @ w
    same = upcast(y, w).unsqueeze_(0)
    return (y.sum(0) * same.sum(0)).sin().sum()


@pytest.mark.parametrize("upcast", [lambda y, _: y.float(), lambda y, w: y.type_as(w)])
@pytest.mark.parametrize("use", [_sets_requires_grad, _asks_for_the_gradient, _changes_the_shape])
def test_an_upcast_of_f32_is_the_tensor_itself(use, upcast):
    model = Expression(lambda x, w: use(x, w, upcast), w=torch.eye(2))
    assert_trains_like_pytorch(model, [{"x": LARGE["x"] / 300}])


CHANGES = {
    "set_": lambda y, other: y.set_(other),
    "data": lambda y, other: setattr(y, "data", other),
    "resize_as_": lambda y, other: y.resize_as_(other[:1]),
    "overload": lambda y, _: torch.ops.aten.resize_.default(y, [1, 2]),
    "keyword": lambda y, other: torch.resize_as_(input=y, the_template=other[:1]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_an_upcast_of_f32_changes_the_tensor_itself(name):
    def function(x, w):
        y = x * 2
        CHANGES[name](y.float(), x.cos())
        return (y @ w).sin().sum()

    assert_trains_like_pytorch(Expression(function, w=torch.eye(2)), [{"x": LARGE["x"] / 300}])
