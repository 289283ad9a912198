"""The accuracy of the functions that the importer approximates, over their whole domains."""

import functools
import math

import pytest
import torch
from torch import special

from models import Expression
from training import evaluate


def _spread(low, high):
    return torch.logspace(math.log10(low), math.log10(high), 1000, dtype=torch.float64)


def _signed(points):
    return torch.cat([-points, points])


POSITIVE = torch.cat([_spread(1e-5, 1e5), _spread(0.5, 12)])
CHANCES = torch.cat([_spread(1e-30, 0.999), 1 - _spread(1e-7, 0.999)])
# They keep away from the poles, near which PyTorch's own results are inexact.
NEGATIVE = (torch.linspace(-0.9, -0.1, 200).double() - torch.arange(10)[:, None]).flatten()

# A function, its points, and what an error is relative to besides the result. That is not 0 where
# terms cancel, as they do in PyTorch.
FUNCTIONS = {
    "erfc": (torch.erfc, _signed(_spread(1e-3, 9)), 0),
    "erfcx": (special.erfcx, torch.cat([-_spread(1e-3, 2), _spread(1e-3, 1e30)]), 0),
    "log_ndtr": (special.log_ndtr, torch.cat([-_spread(1e-3, 1e10), _spread(1e-3, 2)]), 0),
    "erfinv": (torch.erfinv, torch.cat([_spread(1e-30, 0.9), -_spread(1e-3, 0.9)]), 0),
    "ndtri": (special.ndtri, CHANCES, 0),
    "lgamma": (torch.lgamma, torch.cat([_spread(1e-30, 1e30), _spread(0.5, 12)]), 0),
    "lgamma_of_negative": (torch.lgamma, NEGATIVE, 2),
    "digamma": (torch.digamma, POSITIVE, 1),
    "digamma_of_negative": (torch.digamma, NEGATIVE, 3),
    "trigamma": (functools.partial(torch.polygamma, 1), POSITIVE, 0),
    "tetragamma": (functools.partial(torch.polygamma, 2), POSITIVE, 0),
    "tetragamma_of_negative": (functools.partial(torch.polygamma, 2), NEGATIVE, 100),
    "sixth_polygamma": (functools.partial(torch.polygamma, 6), _spread(1e-2, 1e3), 0),
    "i0": (torch.i0, _signed(_spread(1e-30, 80)), 0),
    "i1": (special.i1, _signed(_spread(1e-5, 80)), 0),
    "i0e": (special.i0e, POSITIVE, 0),
    "i1e": (special.i1e, _signed(_spread(1e-30, 1e30)), 0),
}


@functools.cache
def results(dtype, target):
    class Functions(torch.nn.Module):
        def forward(self, **batch):
            return {name: FUNCTIONS[name][0](x) for name, x in batch.items()}

    batch = {name: points.to(dtype) for name, (_, points, _) in FUNCTIONS.items()}
    return evaluate(Functions().eval(), batch, target=target)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_errors_are_a_few_roundings(name, dtype, target, request):
    if target == "cuda":
        request.getfixturevalue("doubles")
    function, points, floor = FUNCTIONS[name]
    exact = function(points.to(dtype).double())
    errors = (results(dtype, target)[name] - exact).abs() / (exact.abs() + floor).clamp(min=1e-300)
    assert (errors <= 10 * torch.finfo(dtype).eps).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_the_parts_of_a_number_are_exact(dtype):
    def parts(x, y, count):
        mantissa, exponent = x.frexp()
        return {
            "mantissa": mantissa,
            "exponent": exponent,
            "next": x.nextafter(y),
            "scaled": x.ldexp(count),
            "rebuilt": mantissa.ldexp(exponent),
        }

    limits = torch.finfo(dtype)
    sizes = [0, limits.tiny * limits.eps, limits.tiny / 2, limits.tiny, 0.3, 1, 2 - limits.eps, 48]
    points = _signed(torch.tensor([*sizes, limits.max, math.inf, math.nan], dtype=dtype))
    x, y = torch.cartesian_prod(points, points).T
    batch = {"x": x, "y": y, "count": (torch.arange(len(x)) % 5 - 2) * 3}
    actual, expected = evaluate(Expression(parts).eval(), batch), parts(**batch)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_amp_does_not_round_within_a_formula(dtype):
    def functions(x, w):
        h = x @ w
        return {
            "lgamma": h.lgamma(),
            "mvlgamma": (h + 1).mvlgamma(2),
            "erfc": h.erfc(),
            "i0e": special.i0e(h),
            "solution": torch.linalg.solve_triangular(h, h.T, upper=False),
            "exponential": h.matrix_exp(),
        }

    # The matmul's result is exact in both types.
    model = Expression(functions, w=torch.eye(2)).eval()
    batch = {"x": torch.tensor([[0.375, 1.25], [3.5, 7]])}
    actual = evaluate(model, batch, amp={"dtype": dtype})
    torch.testing.assert_close(actual, model(**batch), rtol=1e-5, atol=0)
