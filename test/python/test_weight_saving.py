"""A model on the meta device saves the folder that transformers would."""

import errno
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_model
from torch import nn

import autopar
from autopar.weights import open_weights, save_pretrained, writing
from weight_models import FAMILIES, assert_same, build, save, scrambled, tensors_in


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_files_are_those_of_transformers(kind, tmp_path):
    model, got, want = scrambled(build(kind)), tmp_path / "got", tmp_path / "want"
    save(build(kind, "meta"), got, model.state_dict())
    model.save_pretrained(want)
    assert listing(got).keys() == listing(want).keys()
    assert_same(tensors_in(got), tensors_in(want))
    for path in want.glob("*.json"):
        assert json.loads((got / path.name).read_text()) == json.loads(path.read_text())


def test_an_earlier_save_never_shadows_a_later_one(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    for size in ("1GB", "100KB", "100KB", "200KB", "1GB"):
        model = scrambled(build("mixtral"))
        save(model, tmp_path, model.state_dict(), max_shard_size=size)
        assert_same(type(model).from_pretrained(tmp_path).state_dict(), model.state_dict())
        assert (tmp_path / "model.safetensors").exists() == (size == "1GB")
    kept = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
    assert sorted(listing(tmp_path)) == kept


def test_a_folder_never_mixes_two_saves(tmp_path, monkeypatch):
    model, replace, seen = nn.Linear(4, 4), Path.replace, []
    ones = {name: torch.ones_like(x) for name, x in model.state_dict().items()}
    save(model, tmp_path, ones, max_shard_size=16)

    def replace_and_look(path, target):
        replace(path, target)
        seen.append({x.mean().item() for x in open_weights(model, tmp_path).values()})

    monkeypatch.setattr(Path, "replace", replace_and_look)
    save(model, tmp_path, {name: 2 * x for name, x in ones.items()}, max_shard_size=16)
    assert len(seen) > 2 and all(values == {2} for values in seen)


def test_all_processes_fetch_alike_and_a_failure_keeps_the_old_files(tmp_path, monkeypatch):
    model = build("mixtral", "meta")
    state = scrambled(build("mixtral")).state_dict()

    def run(folder, is_writer, fetched):
        save_pretrained(model, folder, state, lambda x: fetched.append(x) or state[x], is_writer)

    run(tmp_path, True, by_writer := [])
    run(tmp_path / "elsewhere", False, by_other := [])
    assert by_other == by_writer and sorted(by_writer) == sorted(state)
    before, write = listing(tmp_path), writing.TensorFile.write

    def fill_the_disk(file, name, tensor):
        if "layers.1" in name:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(file, name, tensor + 1)

    monkeypatch.setattr(writing.TensorFile, "write", fill_the_disk)
    for folder, words in ((tmp_path, "No space left"), (tmp_path / "config.json", "not a folder")):
        with pytest.raises(autopar.Error, match=words):
            run(folder, True, by_failing := [])
        assert by_failing == by_writer and listing(tmp_path) == before


def test_a_plain_module_saves_one_file_in_its_own_dtypes(tmp_path):
    def make():
        model = nn.Sequential(nn.Embedding(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3)).bfloat16()
        model[1].weight = model[0].weight
        return model

    model, loaded = scrambled(make()), make()
    masters = {"1.weight": model[1].weight.float()}
    save(model, tmp_path, masters)
    assert list(listing(tmp_path)) == ["model.safetensors"]
    load_model(loaded, tmp_path / "model.safetensors")
    assert_same(loaded.state_dict(), model.state_dict())
    assert tensors_in(tmp_path)["0.weight"].dtype == torch.bfloat16


def test_tensors_that_the_program_lacks_come_from_the_first_weights(tmp_path):
    model, trained = nn.Linear(2, 2, device="meta"), {"weight": torch.ones(2, 2)}
    with pytest.raises(autopar.Error, match="cannot save 'bias'"):
        save(model, tmp_path, trained)
    first = open_weights(model)
    save(model, tmp_path, trained, others=first)
    assert_same(tensors_in(tmp_path), trained | {"bias": first["bias"]})
