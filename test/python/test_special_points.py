"""Values and gradients at zeros, poles, infinities and huge arguments, against PyTorch."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F

import autopar
from models import Expression
from training import evaluate

POINTS = torch.tensor([0, 1, -1, 0.1, -3, 89, math.pi / 2, 1e-4, math.inf, -math.inf, math.nan])
X, Y = torch.cartesian_prod(POINTS, POINTS).T


def _norm(order):
    return lambda x, y: torch.linalg.vector_norm(torch.stack([x, y]), order, 0)


def _finite(x):
    return x.nan_to_num(3, 3, -3)


FUNCTIONS = {
    "sinc": lambda x: torch.sinc(x),
    "tan": lambda x: x.tan(),
    "sinh": lambda x: x.sinh(),
    "cosh": lambda x: x.cosh(),
    "acosh": lambda x: x.acosh(),
    "logit": lambda x: x.logit(),
    "clamped_logit": lambda x: x.logit(0.1),
    "xlogy": lambda x, y: torch.xlogy(x, y),
    "xlog1py": lambda x, y: torch.special.xlog1py(x, y),
    "erfc": lambda x: x.erfc(),
    "erfcx": lambda x: torch.special.erfcx(x.where(x != 89, 2)),
    "erfinv": lambda x: x.erfinv(),
    "ndtri": lambda x: torch.special.ndtri(x),
    "log_ndtr": lambda x: torch.special.log_ndtr(x),
    "lgamma": lambda x: x.lgamma(),
    "digamma": lambda x: x.double().digamma().float(),
    "trigamma": lambda x: x.double().polygamma(1).float(),
    "tetragamma": lambda x: x.double().polygamma(2).float(),
    "i0": lambda x: x.i0(),
    "i1": lambda x: torch.special.i1(x),
    "i0e": lambda x: torch.special.i0e(x),
    "i1e": lambda x: torch.special.i1e(x),
    "floor_division": lambda x, y: torch.div(x, y, rounding_mode="floor"),
    "trunc_division": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "remainder": lambda x, y: x % y,
    "fmod": lambda x, y: x.fmod(y),
    "fmax": lambda x, y: x.fmax(y),
    "hypot": lambda x, y: x.hypot(y),
    "huber": lambda x, y: F.huber_loss(x, y, reduction="none", delta=2),
    "smooth_l1": lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
    "safe_softmax": lambda x, y: torch._safe_softmax(torch.stack([x, y]), 0)[0],
    "pdist": lambda x, y: torch.pdist(_finite(torch.stack([x, y], 1))[::9], math.inf),
    **{f"norm_{name}": _norm(order) for name, order in {"a": -2, "b": -1, "c": -0.5}.items()},
}


class Points(torch.nn.Module):
    """Each operand is a point less a parameter of zeros, so one step shows its gradient."""

    def __init__(self):
        super().__init__()
        self.offsets = torch.nn.ModuleDict(
            {
                name: torch.nn.ParameterList(
                    torch.zeros_like(X) for _ in inspect.signature(function).parameters
                )
                for name, function in FUNCTIONS.items()
            }
        )

    def forward(self, x, y):
        values = {
            name: FUNCTIONS[name](*(point - w for point, w in zip((x, y), offsets, strict=False)))
            for name, offsets in self.offsets.items()
        }
        return sum(value.sum() for value in values.values()) if self.training else values


@pytest.fixture(scope="module")
def results():
    model, batch = Points(), {"x": X, "y": Y}
    strategy = {"mesh": "dp=2", "optimizer": {"type": "sgd", "lr": 1.0}}
    compiled = autopar.compile(autopar.from_torch(model, batch), strategy)
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        values = trainer.evaluate(batch)
        trainer.step(batch)
        state = trainer.state_dict()
    model(**batch).backward()
    return model, values, model.eval()(**batch), state


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_finite_gradients_are_pytorchs(name, results):
    model, actual, expected, state = results
    torch.testing.assert_close(actual[name], expected[name], rtol=4e-6, atol=1e-30, equal_nan=True)
    for number, offset in enumerate(model.offsets[name]):
        is_finite = offset.grad.isfinite()
        assert is_finite.any()
        gradient = -state[f"offsets.{name}.{number}"]
        torch.testing.assert_close(gradient[is_finite], offset.grad[is_finite])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_sine_and_cosine_are_accurate_for_every_angle(target, request):
    """Random bits are angles of every size. Multiples of pi / 2 are next to the zeros, and no f32
    is nearer to one than 16367173 * 2^72."""
    if target == "cuda":
        request.getfixturevalue("doubles")
    bits = torch.randint(-(2**31), 2**31, (20_000,), generator=torch.Generator().manual_seed(0))
    zeros = (torch.arange(-500, 500).double() * math.pi / 2).float()
    special = torch.tensor([16367173 * 2.0**72, -0.0, math.inf])
    x = torch.cat([bits.int().view(torch.float32), zeros, special])
    model = Expression(lambda x: {"sin": x.sin(), "cos": x.cos()}).eval()
    actual = evaluate(model, {"x": x}, target=target)
    for name, result in actual.items():
        exact = getattr(x.double(), name)()
        torch.testing.assert_close(result.double(), exact, rtol=2**-22, atol=0, equal_nan=True)
    assert actual["sin"][-2].signbit()


def test_integer_powers_and_shifts_take_any_count():
    def results(x, count):
        return {"power": x**count, "left": x << count, "right": x >> count}

    counts = torch.tensor([-65, -2, -1, 0, 1, 31, 32, 63, 64, 65, 1001])
    x, count = torch.cartesian_prod(torch.tensor([-7, -1, 0, 1, 2, 3]), counts).T
    for dtype in (torch.int64, torch.int32):
        batch = {"x": x.to(dtype), "count": count.to(dtype)}
        actual = evaluate(Expression(results).eval(), batch)
        torch.testing.assert_close(actual, results(**batch), rtol=0, atol=0)
