"""GPT-2 and Llama, unmodified, on several meshes."""

import functools

import pytest
import torch

import autopar
import models
from stack import Imported
from training import SGD, assert_equal_states, train, train_in_pytorch


@functools.cache
def prepared(name, attention="sdpa", masked=False):
    return Imported(getattr(models, name)(attention=attention), models.token_batches(masked))


def strategy(name, mesh):
    return {"mesh": mesh, "layouts": models.MEGATRON[name] if "tp" in mesh else {}}


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.parametrize("mesh", ["dp=1", "dp=2", "dp=7", "tp=2", "tp=5", "dp=2,tp=3"])
def test_trains_like_pytorch(name, mesh):
    prepared(name).assert_trains_like_pytorch(**strategy(name, mesh))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_trains_like_pytorch_with_an_attention_mask(name, attention):
    case = prepared(name, attention, masked=True)
    optimizer = {**SGD, "momentum": 0.9, "clip_norm": 0.5}
    case.assert_trains_like_pytorch(optimizer, **strategy(name, "dp=2,tp=2"))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_data_parallelism_only_reduces(name):
    report = prepared(name, masked=True).report(mesh="dp=2")
    kinds = {c["kind"] for ranks in report["programs"] for c in ranks["collectives"]}
    assert kinds == {"all_reduce"}


def test_a_model_on_the_meta_device_asks_for_its_constants():
    model, batches = models.llama(), models.token_batches()
    with torch.device("meta"):
        hollow = type(model)(model.config)
    compiled = autopar.compile(autopar.from_torch(hollow, batches[0]), {"optimizer": SGD})
    assert all(tensor.is_meta for tensor in (*hollow.parameters(), *hollow.buffers()))

    name = "model.rotary_emb.inv_freq"
    with pytest.raises(autopar.Error, match=name):
        autopar.Trainer(compiled, model.state_dict())
    with autopar.Trainer(compiled, {**model.state_dict(), name: model.get_buffer(name)}) as trainer:
        assert_equal_states(trainer.state_dict(), model.state_dict())
        loss = trainer.step(batches[0])["loss"]
    assert loss == pytest.approx(model(**batches[0]).loss.item(), rel=1e-5)


def test_without_labels_the_model_gives_logits():
    model = models.gpt2(layers=1)
    batch = {"input_ids": models.token_batches()[0]["input_ids"]}
    program = autopar.from_torch(model, batch)
    with pytest.raises(autopar.Error, match="loss"):
        autopar.compile(program, {"optimizer": SGD})
    compiled = autopar.compile(program, strategy("gpt2", "dp=2,tp=2"))
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        torch.testing.assert_close(trainer.evaluate(batch), {"logits": model(**batch).logits})
        with pytest.raises(autopar.Error, match="optimizer"):
            trainer.step(batch)


def test_a_bf16_model_keeps_its_type():
    model, batches = models.llama(layers=1).bfloat16(), models.token_batches()
    actual = train(model, batches, **strategy("llama", "dp=2,tp=2"))
    expected = train_in_pytorch(model, batches)
    for got, wanted in zip(actual.outputs, expected.outputs, strict=True):
        assert got["loss"] == pytest.approx(wanted["loss"], rel=torch.finfo(torch.bfloat16).eps)
    assert {tensor.dtype for tensor in actual.state.values()} == {torch.bfloat16}
