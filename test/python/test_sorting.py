"""Sorts and grouped matmuls at the sizes and in the forms that the op cases do not reach."""

import pytest
import torch
import transformers.integrations.moe  # noqa: F401 - defines the op

from models import Expression
from training import assert_trains_like_pytorch, evaluate, train


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    """CPUs call a routine, and GPUs expand the sort into kernels."""
    if request.param == "cuda":
        request.getfixturevalue("doubles")
    return request.param


def spread(target):
    """One process drives only one GPU."""
    return {"target": target, "mesh": "dp=2" if target == "cpu" else ""}


@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_long_rows(largest, target):
    x = torch.randint(300, (3, 40001), generator=torch.Generator().manual_seed(0)).float()
    x[1, 2:], x[2, :-2] = torch.nan, -torch.inf
    actual = evaluate(
        Expression(lambda x: x.topk(5, largest=largest)).eval(), {"x": x}, **spread(target)
    )
    expected = x.argsort(dim=1, descending=largest, stable=True)[:, :5]
    assert torch.equal(actual["output.1"], expected)


@pytest.mark.parametrize("largest", [True, False])
def test_topk_pads_long_rows_of_integers_with_their_limits(largest, target):
    limits = torch.iinfo(torch.int64)
    x = torch.tensor([[limits.min], [limits.max]]).repeat(1, 515)
    actual = evaluate(
        Expression(lambda x: x.topk(5, largest=largest)).eval(), {"x": x}, target=target
    )
    assert actual["output.1"].tolist() == [[0, 1, 2, 3, 4]] * 2


def test_a_long_sort_is_stable(target):
    def order(x):
        return {"order": x.argsort(dim=1, descending=True, stable=True)}

    x = torch.randint(5, (2, 2**14 + 13), generator=torch.Generator().manual_seed(0)).float()
    x[1, ::7] = torch.nan
    assert torch.equal(
        evaluate(Expression(order).eval(), {"x": x}, **spread(target))["order"], order(x)["order"]
    )


def test_randperm_is_one_permutation_on_every_mesh():
    def shuffle(x):
        return {"shuffled": x[torch.randperm(len(x))]}

    x = torch.arange(50)
    model = Expression(shuffle).eval()
    serial, split = (evaluate(model, {"x": x}, mesh=m)["shuffled"] for m in ("dp=1", "dp=3"))
    assert torch.equal(serial, split)
    assert torch.equal(serial.sort().values, x)
    assert (serial == x).sum() < 10


def test_gumbel_softmax_picks_by_the_softmax():
    def shares(x):
        return {"shares": torch.nn.functional.gumbel_softmax(x, hard=True).mean(0)}

    chances = torch.tensor([0.1, 0.3, 0.6])
    batch = {"x": chances.log().repeat(4000, 1)}
    actual = evaluate(Expression(shares).eval(), batch, mesh="dp=2")["shares"]
    torch.testing.assert_close(actual, chances, rtol=0, atol=0.03)


def test_a_grouped_matmul_takes_runs_of_any_length():
    def loss(x, ends, w):
        return torch.ops.transformers.grouped_mm_fallback(x * w[0, :, 0], w, ends).sin().sum()

    torch.manual_seed(0)
    model = Expression(loss, w=torch.randn(4, 3, 2, dtype=torch.float64))
    divisions = [[3, 6, 9, 11], [0, 0, 0, 11], [11] * 4, [1, 2, 3, 11], [4, 8, 9, 10], [0] * 4]
    batches = [
        {"x": torch.randn(11, 3, dtype=torch.float64), "ends": torch.tensor(ends).int()}
        for ends in divisions
    ]
    assert_trains_like_pytorch(model, batches, mesh="tp=3", layouts={"w": "tp,_,_"})


def test_a_grouped_matmul_in_bf16():
    def loss(x, ends, w):
        return torch.nn.functional.grouped_mm(x, w, offs=ends).float().square().mean()

    torch.manual_seed(0)
    model = Expression(loss, w=torch.randn(3, 8, 16)).bfloat16()
    batch = {"x": torch.randn(10, 8).bfloat16(), "ends": torch.tensor([7, 7, 10]).int()}
    expected = pytest.approx(model(**batch).item(), rel=torch.finfo(torch.bfloat16).eps)
    assert train(model, [batch]).outputs == [{"loss": expected}]
