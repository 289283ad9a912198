"""Where a model raises on the values of a batch, the step fails and changes nothing."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers

import autopar
import models
from models import Expression
from training import assert_equal_states, assert_trains_like_pytorch, compile_model

GOOD, BAD = {"x": torch.tensor([1.0, 2.0])}, {"x": torch.tensor([1.0, -2.0])}


def _raise_if(x, w):
    if (x * w < 0).any() or x.isnan().any():
        raise ValueError(f"negative: {x}")


def _require(condition):
    if not condition:
        raise RuntimeError("required")


def _assert(x, w):
    assert x.min().item() > 0, f"the least is {x.min():.2f}"


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        (_raise_if, "ValueError: negative"),
        (_assert, "AssertionError: the least is"),
        (lambda x, w: _require(torch.equal(x, x.abs())), "RuntimeError: required"),
        (lambda x, w: torch._check(x.min().item() * 2 > 0.5, lambda: "too small"), "too small"),
        (lambda x, w: _require(math.isfinite(x.log().sum().item())), "required"),
        (lambda x, w: torch._check_tensor_all(x > 0), "torch._check"),
        (lambda x, w: torch._assert_async((x * w).min() > 0, "at once"), "at once"),
        (lambda x, w: torch.distributions.Normal(w, x), "Expected parameter scale"),
        (lambda x, w: F.gaussian_nll_loss(w, w, x), "var has negative"),
    ],
)
def test_a_guard_becomes_a_check(guard, message):
    def guarded(x, w):
        guard(x, w)
        return (x * w).sum()

    model = Expression(guarded, w=torch.ones(2))
    with autopar.Trainer(compile_model(model, GOOD, mesh="dp=2"), model.state_dict()) as trainer:
        for call in (trainer.step, trainer.evaluate):
            with pytest.raises(autopar.Error, match=r"test_import_checks\.py:\d+") as failure:
                call(BAD)
            assert message in str(failure.value)
        assert_equal_states(trainer.state_dict(), model.state_dict())
        assert trainer.step(GOOD)["loss"] == 3


def test_a_branch_that_catches_its_exception_is_control_flow():
    def forgiving(x):
        try:
            _require(x.min() > 0)
        except Exception:
            return x.mean()
        return x.sum()

    with pytest.raises(autopar.Error, match=r"test_import_checks\.py:\d+.*control flow"):
        autopar.from_torch(Expression(forgiving), GOOD)


def test_a_models_path_for_compilers_is_taken_only_if_need_be():
    def program(eager):
        model = Expression(lambda x: x.sin() if torch.compiler.is_compiling() else eager(x))
        return str(autopar.from_torch(model, GOOD))

    assert "ap.sin" not in program(torch.cos)
    assert "ap.sin" in program(lambda x: x.cos() if x.any() else x)


def test_a_transformer_encoder_takes_a_mask_from_the_batch():
    torch.manual_seed(0)
    model = Expression(lambda x, mask, encoder: encoder(x, mask)[..., 0].square().mean())
    layer = torch.nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True)
    model.encoder = torch.nn.TransformerEncoder(layer, 1)
    masks = torch.nn.Transformer.generate_square_subsequent_mask(3), torch.randn(3, 3)
    batches = [{"x": torch.randn(2, 3, 4).double(), "mask": mask.double()} for mask in masks]
    assert_trains_like_pytorch(model.double(), batches)


class Padded(torch.nn.Embedding):
    def forward(self, input_ids, labels, attention_mask=None):
        mask = input_ids != 0 if attention_mask is None else attention_mask
        return (super().forward(input_ids)[..., 0] * mask).sum()


def _bert():
    config = transformers.BertConfig(
        vocab_size=models.VOCABULARY, hidden_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    return transformers.BertForMaskedLM(config)


PACKED = {"position_ids": (torch.arange(9) % 5).expand(5, 9)}


@pytest.mark.parametrize(
    ("make", "extra", "is_idle"),
    [
        (lambda: models.llama(layers=1), {}, True),
        (lambda: models.gpt2(layers=1, attention="eager"), {}, True),
        (_bert, {}, True),
        (lambda: models.llama(layers=1, use_cache=False), PACKED, False),
        (lambda: Padded(models.VOCABULARY, 2), {}, False),
    ],
    ids=["llama", "gpt2", "bert", "packed", "derived"],
)
def test_a_mask_of_ones_is_ignored_only_if_it_changes_nothing(make, extra, is_idle):
    model, batch = make().eval(), models.token_batches()[0] | extra
    masked = batch | {"attention_mask": torch.ones(5, 9, dtype=torch.long)}
    compiled = autopar.compile(autopar.from_torch(model, batch))
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        if is_idle:
            assert trainer.evaluate(masked)["loss"] == pytest.approx(model(**masked).loss.item())
        else:
            with pytest.raises(autopar.Error, match=r"no input 'attention_mask'.*example batch"):
                trainer.evaluate(masked)
