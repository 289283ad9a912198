"""Weights from and for the folders of `transformers`."""

import json
import warnings

import pytest
import safetensors.torch
import torch
import transformers

import autopar
import models
from training import assert_equal_states, compile_model

MODEL, BATCH = models.gpt2(layers=1), models.token_batches()[0]
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def compiled():
    return compile_model(MODEL, BATCH, mesh="tp=2", layouts=models.MEGATRON["gpt2"])


@pytest.mark.parametrize("saved", [MODEL, MODEL.transformer], ids=["full", "base"])
@pytest.mark.parametrize("size", ["1GB", "8KB"])
def test_a_folder_supplies_the_weights(compiled, tmp_path, saved, size):
    saved.save_pretrained(tmp_path, max_shard_size=size)
    assert (tmp_path / INDEX).exists() == (size == "8KB")
    with warnings.catch_warnings(action="error"), autopar.Trainer(compiled, tmp_path) as trainer:
        assert_equal_states(trainer.state_dict(), MODEL.state_dict())


def test_an_unused_tensor_is_named_and_may_have_any_dtype(compiled, tmp_path):
    path, scales = tmp_path / "weights", torch.ones(3).to(torch.float8_e8m0fnu)
    weights = {name: tensor.clone() for name, tensor in MODEL.state_dict().items()}
    safetensors.torch.save_file(weights | {"scales": scales}, path)
    with pytest.warns(autopar.WeightsWarning, match="does not use: 'scales'$") as caught:
        trainer = autopar.Trainer(compiled, path)
    assert caught[0].filename == __file__
    with trainer:
        assert_equal_states(trainer.state_dict(), weights)
    safetensors.torch.save_file(weights | {"lm_head.weight": scales}, path)
    with pytest.raises(autopar.Error, match=r"'lm_head\.weight' has the unknown dtype 'F8_E8M0'"):
        autopar.Trainer(compiled, path)


def test_a_prefix_and_old_layer_norm_names_are_dropped(tmp_path):
    model = torch.nn.Sequential()
    model.add_module("LayerNorm", torch.nn.LayerNorm(2))
    compiled = autopar.compile(autopar.from_torch(model, {"input": torch.ones(1, 2)}))
    weights = {"bert.LayerNorm.gamma": torch.rand(2), "bert.LayerNorm.beta": torch.rand(2)}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with autopar.Trainer(compiled, tmp_path) as trainer:
        assert_equal_states(
            trainer.state_dict(), zip(model.state_dict(), weights.values(), strict=True)
        )

    twice = weights | {name.replace("bert", "other"): x + 1 for name, x in weights.items()}
    safetensors.torch.save_file(twice, tmp_path / "model.safetensors")
    with pytest.raises(autopar.Error, match=r"lack 'LayerNorm\.weight'"):
        autopar.Trainer(compiled, tmp_path)


def test_bad_folders_are_refused(compiled, tmp_path):
    with pytest.raises(autopar.Error, match=r"neither model\.safetensors"):
        autopar.Trainer(compiled, tmp_path)
    safetensors.torch.save_file({"other": torch.ones(1)}, tmp_path / "part")
    for index, message in [
        ([], "weight_map"),
        ({"weight_map": {"w": "../part"}}, "not a file in its folder"),
        ({"weight_map": {"w": 1}}, "not a file in its folder"),
        ({"weight_map": {"w": "absent"}}, "cannot read '.*absent'"),
        ({"weight_map": {"w": "part"}}, "part: it lacks 'w'"),
    ]:
        (tmp_path / INDEX).write_text(json.dumps(index))
        with pytest.raises(autopar.Error, match=message):
            autopar.Trainer(compiled, tmp_path)
    (tmp_path / INDEX).write_text('{"weight_map": {\n"w": "part",}}')
    with pytest.raises(autopar.Error, match=r"it is not JSON.*line 2, column 13"):
        autopar.Trainer(compiled, tmp_path)


def test_transformers_loads_the_saved_weights(compiled, tmp_path):
    MODEL.config.save_pretrained(tmp_path)
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        trainer.step(BATCH)
        trainer.save_weights(tmp_path)
        loaded, notes = transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path, output_loading_info=True
        )
        assert not any(notes.values())
        assert_equal_states(loaded.state_dict(), trainer.state_dict())
