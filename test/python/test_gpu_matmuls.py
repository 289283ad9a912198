"""Padding, epilogues and accumulation in cuBLASLt, on the doubles."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.activations import ACT2FN
from transformers.pytorch_utils import Conv1D

import autopar
from lowering import lower
from training import SGD, assert_as_exact_as_the_cpu, train

pytestmark = pytest.mark.usefixtures("doubles")

BF16 = {"amp": {"dtype": "bf16"}}
O2 = {"amp": {"dtype": "bf16", "level": "O2"}}


@pytest.fixture(autouse=True)
def poison(monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")


class Mlp(nn.Module):
    def __init__(self, activation, layer=nn.Linear, inner=48):
        super().__init__()
        self.activation = activation
        self.first, self.up, self.down = layer(16, 16), layer(16, inner), layer(inner, 16)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.3)

    def forward(self, x):
        return self.down(self.activation(self.up(self.first(x)))).float().square().mean()


def conv1d(inputs, outputs):
    return Conv1D(outputs, inputs)


def unbiased(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def rows(*shape, steps=2):
    return [{"x": torch.randn(*shape)} for _ in range(steps)]


def count_epilogues(model, batch, folder, **strategy):
    text = lower(autopar.from_torch(model, batch), folder, optimizer=SGD, **strategy)
    kinds = re.findall(r"exec\.fused_matmul .* (gelu|gelu_gradient|[lr]hs_sums) ", text)
    return kinds.count("gelu"), kinds.count("gelu_gradient"), sum("sums" in k for k in kinds)


@pytest.mark.parametrize("epilogues", ["1", "0"])
@pytest.mark.parametrize(
    "activation, layer, strategy",
    [
        (nn.GELU("tanh"), nn.Linear, BF16),
        (ACT2FN["gelu_new"], conv1d, O2),
        (ACT2FN["gelu_accurate"], unbiased, {"amp": {"dtype": "f16", "init_loss_scaling": 8}}),
        (nn.GELU("tanh"), nn.Linear, {**O2, "micro_batches": 2}),
    ],
    ids=["torch", "gpt2", "unbiased", "accumulated"],
)
def test_gelu_and_bias_gradients_are_epilogues(
    activation, layer, strategy, epilogues, tmp_path, monkeypatch
):
    monkeypatch.setenv("AUTOPAR_EPILOGUES", epilogues)
    model, batches = Mlp(activation, layer), rows(4, 9, 16)
    sums = 0 if layer is unbiased else 3
    assert count_epilogues(model, batches[0], tmp_path, **strategy) == (1, 1, sums)
    assert_as_exact_as_the_cpu(model, batches, **strategy)


def spell_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


@pytest.mark.parametrize(
    "activation, expected",
    [
        (nn.GELU(), (0, 0)),
        (lambda x: spell_gelu(x, 0.045), (0, 0)),
        (lambda x: 2 * spell_gelu(x), (0, 0)),
        (lambda x: spell_gelu(x.clamp(-40, 40)), (0, 0)),
        (lambda x: Doubled.apply(spell_gelu(x)), (1, 0)),
    ],
    ids=["erf", "coefficient", "scaled", "clamped", "own gradient"],
)
def test_what_only_resembles_gelu_stays_a_kernel(activation, expected, tmp_path):
    model, batches = Mlp(activation), rows(36, 16)
    assert count_epilogues(model, batches[0], tmp_path, **BF16)[:2] == expected
    assert_as_exact_as_the_cpu(model, batches, **BF16)


@pytest.mark.parametrize("epilogues", ["1", "0"])
def test_an_evaluation_stores_no_input_of_gelu(epilogues, monkeypatch):
    monkeypatch.setenv("AUTOPAR_EPILOGUES", epilogues)
    model, batch = Mlp(nn.GELU("tanh"), inner=512), rows(64, 16)[0]
    compiled = autopar.compile(autopar.from_torch(model, batch), {"target": "cuda", **BF16})
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        assert trainer.evaluate(batch)["loss"] == pytest.approx(model(**batch).item(), rel=0.02)


def test_a_missing_epilogue_falls_back_with_a_warning(tmp_path, doubles):
    from test_gpu_training import Job

    model, batches = Mlp(nn.GELU("tanh")), rows(36, 16)
    job = Job(tmp_path, model, doubles, batches)
    job.compile({"optimizer": SGD, **BF16})
    # The second heuristic is that of GELU's matmul, and 15 means "not supported".
    result = job.run(1, AUTOPAR_DOUBLE_INJECT="cublasLtMatmulAlgoGetHeuristic:2:15")
    assert "lacks the epilogue GELU " in result.stderr
    assert_as_exact_as_the_cpu(model, batches, job.read(result), **BF16)


class Lm(nn.Module):
    def __init__(self, vocabulary, inner, tied):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocabulary, 48), nn.Linear(48, vocabulary)
        self.up, self.down = nn.Linear(48, inner), nn.Linear(inner, 48)
        nn.init.normal_(self.embed.weight, std=0.3)
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.embed(ids)
        logits = self.head(x + self.down(F.silu(self.up(x))))
        return F.cross_entropy(logits.flatten(0, 1), ids.roll(1, 1).flatten())


@pytest.mark.parametrize(
    "tied, strategy",
    [
        (True, BF16),
        (False, {**O2, "loss_block_tokens": 128}),
        (True, {**O2, "loss_block_tokens": 128, "micro_batches": 2}),
        (False, {"tf32": True, "micro_batches": 2}),
    ],
    ids=["tied", "blocks", "accumulated", "tf32"],
)
def test_odd_dimensions_are_padded_and_nothing_else_sees_it(tied, strategy, tmp_path):
    model = Lm(203, 101, tied)
    batches = [{"ids": torch.randint(203, (4, 128))} for _ in range(2)]
    text = lower(autopar.from_torch(model, batches[0]), tmp_path, optimizer=SGD, **strategy)
    matmuls = [line for line in text.splitlines() if re.search(r"ap\.dot |fused_matmul ", line)]
    assert any("x208x" in line for line in matmuls)
    assert not any(re.search(r"[<x](203|101)x", line) for line in matmuls)
    assert "exec.copy" not in text
    actual = train(model, batches, target="cuda", **strategy)
    assert_as_exact_as_the_cpu(model, batches, actual, **(strategy if "amp" in strategy else BF16))


def test_padded_weights_of_one_shape_accumulate_apart():
    class Twins(nn.Sequential):
        def forward(self, x):
            return super().forward(x).float().square().mean()

    model = Twins(nn.Linear(101, 101), nn.Tanh(), nn.Linear(101, 101))
    assert_as_exact_as_the_cpu(model, rows(512, 101), **BF16, micro_batches=2)


def test_layers_that_read_one_activation_add_its_gradient_in_their_matmuls(tmp_path):
    class Gated(Mlp):
        def forward(self, x):
            x = self.first(x)
            return self.down(self.up(x) * self.activation(x).sigmoid()).float().square().mean()

    model, batches = Gated(nn.Linear(16, 48)), rows(4, 9, 16)
    text = lower(autopar.from_torch(model, batches[0]), tmp_path, optimizer=SGD, **O2)
    assert re.search(r"ap\.dot .* with ?\(.*tensor<4x9x16xbf16>\) -> tensor<4x9x16xbf16>", text)
    assert_as_exact_as_the_cpu(model, batches, **O2)
