"""Norms in one pass, sorted embedding gradients and batches of kernels, on the doubles."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autopar
from lowering import lower
from models import Expression, gpt2, token_batches
from training import (
    SGD,
    assert_as_exact_as_the_cpu,
    assert_equal_states,
    assert_same_training,
    evaluate,
    run_steps,
    train,
)

pytestmark = pytest.mark.usefixtures("doubles")


@pytest.fixture(autouse=True)
def poison(monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")


def assert_like_the_cpu(model, batches, **strategy):
    on_gpu, on_cpu = (train(model, batches, target=t, **strategy) for t in ("cuda", "cpu"))
    assert_same_training(model, on_gpu, on_cpu)


class Normed(nn.Module):
    """The matmuls keep the norm's kernels apart from the loss's."""

    def __init__(self, norm, width, dtype):
        super().__init__()
        self.first, self.last = nn.Linear(4, width), nn.Linear(width, 4)
        self.norm = norm(width)
        for parameter in self.norm.parameters():
            nn.init.uniform_(parameter, 0.5, 1.5)
        self.to(dtype)

    def forward(self, x):
        return self.last(self.norm(self.first(x))).sin().mean()


# Rows of part of a warp, a warp with idle threads, a block, and too long for registers.
@pytest.mark.parametrize("width", [12, 200, 1001, 2304, 8200])
@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
def test_a_norms_gradients_come_from_one_kernel(norm, width, tmp_path):
    model = Normed(norm, width, torch.float64)
    batches = [{"x": torch.randn(3, 47 if width < 1000 else 3, 4).double()} for _ in range(2)]
    text = lower(autopar.from_torch(model, batches[0]), tmp_path, optimizer=SGD)
    vector, rows = f"tensor<{width}xf64>", f"x{width}xf64>"
    results = re.findall(r"ap\.fusion.* rows 2 .* -> \((.*)\)", text)
    wanted = 2 if norm is nn.LayerNorm else 1
    assert any(own.count(vector) >= wanted and rows in own for own in results)
    assert_like_the_cpu(model, batches)


@pytest.mark.parametrize("width", [96, 776])
def test_a_norm_in_16_bits(width):
    batches = [{"x": torch.randn(5, 13, 4)} for _ in range(2)]
    model = Normed(nn.LayerNorm, width, torch.float32)
    assert_as_exact_as_the_cpu(model, batches, amp={"level": "O2"})


def draw_ids(kind, count, vocabulary):
    ids = torch.randint(vocabulary, (count,))
    if kind == "padded":
        ids[count // 3 :] = 7
    return ids.fill_(vocabulary - 1) if kind == "equal" else ids


@pytest.mark.parametrize(
    "kind, count, vocabulary",
    [("random", 64, 1000), ("random", 700, 5), ("padded", 257, 50), ("equal", 100, 9)],
)
def test_an_embeddings_gradient_is_sorted(kind, count, vocabulary, tmp_path):
    terms = torch.randn(count, 18, dtype=torch.float64)
    model = Expression(
        lambda a, ids: (F.embedding(ids, a, padding_idx=2) * terms).sin().sum(),
        a=torch.randn(vocabulary, 18, dtype=torch.float64),
    )
    batches = [{"ids": draw_ids(kind, count, vocabulary)} for _ in range(2)]
    assert "exec.add_rows" in lower(autopar.from_torch(model, batches[0]), tmp_path, optimizer=SGD)
    assert_like_the_cpu(model, batches)


def test_an_embeddings_gradient_repeats_in_every_order_of_the_threads(tmp_path, doubles):
    from test_gpu_training import Job

    # More than 8,192 rows take three passes of the sort.
    terms = torch.randn(8200, 16).tan()
    model = Expression(lambda a, ids: (a[ids] * terms).sum(), a=torch.zeros(300, 16))
    batches = [{"ids": draw_ids("padded", 8200, 300)}]
    job = Job(tmp_path, model, doubles, batches)
    first, second = (job.train({"optimizer": SGD}, AUTOPAR_DOUBLE_SEED=seed) for seed in "12")
    assert_equal_states(first.state, second.state)
    exact = torch.zeros(300, 16).double().index_add(0, batches[0]["ids"], terms.double())
    torch.testing.assert_close(first.state["a"].double(), -0.1 * exact, rtol=1e-4, atol=1e-3)


def many_parameters(count):
    shapes = [(3,), (40, 9), (7, 5), (1,), (2100,)]
    parameters = {f"p{i}": torch.randn(shapes[i % 5]).double() for i in range(count)}

    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.own = nn.ParameterDict(parameters)

        def forward(self):
            return sum(p.sin().square().sum() for p in self.own.values())

    return Sum()


@pytest.mark.parametrize("kind", ["adamw", "lamb"])
def test_the_update_takes_as_many_launches_for_more_parameters(kind):
    optimizer = {"type": kind, "lr": 0.01, "eps": 1e-3, "clip_norm": 1.0}

    def count_launches(model, optimizer):
        compiled = autopar.compile(
            autopar.from_torch(model, {}), {"target": "cuda", "optimizer": optimizer}
        )
        return compiled.report()["programs"][0]["launches"]

    few, many = many_parameters(10), many_parameters(60)
    extra = [count_launches(m, optimizer) - count_launches(m, SGD) for m in (few, many)]
    assert extra[1] <= extra[0] + 1 <= 10
    assert_like_the_cpu(many, [{}, {}], optimizer=optimizer)


def test_more_addresses_than_a_kernel_takes():
    model = nn.Sequential(*(nn.PReLU(dtype=torch.float64) for _ in range(420)))
    model.forward = lambda x: sum(layer(x * 1.01).sum() for layer in model)
    batches = [{"x": torch.randn(3).double()}] * 2
    assert_like_the_cpu(model, batches, optimizer={"type": "adamw", "lr": 0.01})


@pytest.mark.parametrize(
    "strategy",
    [{}, {"amp": {"level": "O2"}, "micro_batches": 2}, {"gradient_merge": {"k_steps": 2}}],
    ids=["f32", "bf16", "merge"],
)
def test_the_report_counts_the_launches_that_are_issued(strategy, doubles, monkeypatch):
    monkeypatch.setenv("AUTOPAR_CUDA_GRAPHS", "0")
    model, batches = gpt2(dropout=0.1), token_batches(masked=True, steps=4)
    program = autopar.from_torch(model, batches[0])
    compiled = autopar.compile(program, {"target": "cuda", "optimizer": SGD, **strategy})

    def count_calls(steps):
        names = ("kernelLaunches", "cublasLtMatmul", "cudnnBackendExecute")
        before = sum(map(doubles.count, names))
        run_steps(compiled, model.state_dict(), batches[:steps])
        return sum(map(doubles.count, names)) - before

    assert count_calls(4) - count_calls(2) == 2 * compiled.report()["programs"][0]["launches"]


def test_exp_keeps_the_accuracy_of_f32():
    x = torch.cat(
        [torch.linspace(-104, 89, 4093), torch.tensor([-torch.inf, torch.inf, torch.nan])]
    )
    model = Expression(lambda x: {"y": x.exp()})
    compiled = autopar.compile(
        autopar.from_torch(model, {"x": x}, outputs=["y"]), {"target": "cuda"}
    )
    with autopar.Trainer(compiled, {}) as trainer:
        y = trainer.evaluate({"x": x})["y"]
    torch.testing.assert_close(y, x.double().exp().float(), rtol=3e-7, atol=3e-45, equal_nan=True)


@pytest.mark.parametrize("shape", [(16, 64), (6, 12), (5, 2, 4)])
def test_lanes_that_share_a_counter_draw_the_cpus_bits(shape):
    # Behind a slice, the lanes do not start at a multiple of four.
    model = Expression(
        lambda a, b: F.dropout(a, 0.5).sum() + F.dropout(b, 0.5)[..., 1:-3].sum(),
        a=torch.zeros(shape),
        b=torch.zeros(*shape[:-1], shape[-1] + 4),
    )
    on_gpu, on_cpu = (train(model, [{}] * 2, target=target).state for target in ("cuda", "cpu"))
    assert_equal_states(on_gpu, on_cpu)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(1).softmax(-1),
        lambda x: x.amax(1).softmax(-1),
        lambda x: x.softmax(-1).sum(1),
        lambda x: x.softmax(1) + x,
    ],
    ids=["sum", "maximum", "last", "softmax"],
)
def test_a_reduction_of_one_element_leaves_the_columns_apart(function):
    x = torch.randn(8, 1, 48)
    outputs = evaluate(Expression(lambda x: {"y": function(x)}), {"x": x}, target="cuda")
    torch.testing.assert_close(torch.as_tensor(outputs["y"]), function(x))


def test_a_depthwise_convolution_accumulates_its_gradient():
    class Depthwise(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).float().square().mean()

    batches = [{"x": torch.randn(4, 8, 6, 6)}]
    strategy = {"amp": {"dtype": "bf16"}, "micro_batches": 2}
    assert_as_exact_as_the_cpu(Depthwise(8, 8, 3, groups=8), batches, **strategy)
