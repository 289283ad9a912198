"""A model's weights come from mappings, files, folders and the hub, one tensor at a time."""

import json
import re
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import autopar
from autopar.weights import open_for_state, open_weights
from weight_models import FAMILIES, assert_same, build, scrambled, tensors_in

pytestmark = pytest.mark.filterwarnings("error::autopar.WeightsWarning")


def saved(kind, folder, max_shard_size="1GB", **changes):
    model = scrambled(build(kind, **changes))
    model.save_pretrained(folder, max_shard_size=max_shard_size)
    return model


def edit(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_sharded_folder_gives_the_saved_model(kind, tmp_path):
    model = saved(kind, tmp_path, "20KB")
    assert_same(open_weights(build(kind, "meta"), tmp_path), model.state_dict())


def test_a_file_may_lack_the_prefix_and_have_old_names(tmp_path):
    model = scrambled(build("bert", head="BertModel"))
    old = {k.replace("Norm.weight", "Norm.gamma"): x for k, x in model.state_dict().items()}
    save_file(old | {"embeddings.position_ids": torch.arange(4)}, tmp_path / "old.safetensors")
    wrapper = nn.ModuleDict({"body": build("bert", "meta", "BertModel")})
    weights = open_weights(wrapper, tmp_path / "old.safetensors")
    assert_same(weights, model.state_dict(prefix="body."))


def test_a_mapping_may_have_the_names_of_wrappers_and_arrays():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    given = {f"module._orig_mod.{k}": x.numpy() + 1 for k, x in model.state_dict().items()}
    assert_same(open_weights(model, given), {k: x + 1 for k, x in model.state_dict().items()})


def test_a_wider_dtype_is_kept(tmp_path):
    model = saved("llama", tmp_path)
    assert_same(open_weights(build("llama", "meta").bfloat16(), tmp_path), model.state_dict())


def test_all_misfits_are_named_at_once(tmp_path):
    saved("mixtral", tmp_path)

    def damage(tensors):
        del tensors["lm_head.weight"], tensors["model.norm.weight"]
        del tensors["model.layers.1.block_sparse_moe.experts.3.w2.weight"]
        tensors["model.embed_tokens.weight"] = torch.zeros(61, 32, dtype=torch.int8)

    edit(tmp_path, damage)
    with pytest.raises(autopar.Error) as refusal:
        open_weights(build("mixtral", "meta"), tmp_path)
    assert "lacks 'model.norm.weight', 'lm_head.weight'" in str(refusal.value)
    assert "down_proj' has the shape [10, 32, 48] instead of [11, 32, 48]" in str(refusal.value)
    assert "embed_tokens.weight' has the dtype torch.int8" in str(refusal.value)


def test_a_new_head_is_initialised_and_the_old_one_is_named(tmp_path):
    model = saved("llama", tmp_path)
    with pytest.warns(autopar.WeightsWarning) as caught:
        weights = open_weights(build("llama", "meta", "LlamaForSequenceClassification"), tmp_path)
    unused, new = (str(each.message) for each in caught)
    assert "does not use: 'lm_head.weight'" in unused and "lacks 'score.weight'" in new
    assert torch.equal(weights["model.norm.weight"], model.model.norm.weight)
    assert weights["score.weight"].std().item() == pytest.approx(0.02, rel=0.4)


def test_a_folder_of_another_model_is_refused(tmp_path):
    saved("gpt2", tmp_path)
    with pytest.raises(autopar.Error, match=r"does not fit the model: it lacks 'model\.embed_t"):
        open_weights(build("llama", "meta"), tmp_path)


def test_an_untied_folder_is_refused_for_a_tied_model(tmp_path):
    saved("llama", tmp_path)
    with pytest.raises(autopar.Error, match=r"different values for .* but the model ties them"):
        open_weights(build("llama", "meta", tie_word_embeddings=True), tmp_path)


@pytest.mark.parametrize(
    ("file", "contents", "words"),
    [
        ("config.json", "{", "config.json: it is not JSON"),
        ("config.json", '{"quantization_config": {"quant_method": "fp8"}}', "quantized"),
        ("model.safetensors", "version 1", "as a safetensors file"),
        ("model.safetensors.index.json", '{"weight_map": {"w": "../w"}}', "not a file in its"),
        ("model.safetensors.index.json", '{"weight_map": {"w": "gone"}}', "gone': there is no"),
        ("pytorch_model.bin", "version 1", "give the weights as safetensors"),
        ("notes.txt", "", "holds neither model.safetensors"),
    ],
)
def test_a_damaged_folder_is_refused(file, contents, words, tmp_path):
    if file == "config.json":
        save_file(nn.Linear(2, 2).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / file).write_text(contents)
    with pytest.raises(autopar.Error, match=words):
        open_weights(nn.Linear(2, 2), tmp_path)


def test_a_pytorch_file_is_read_but_never_executed(tmp_path):
    model = scrambled(build("gpt2"))
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same(open_weights(build("gpt2", "meta"), tmp_path), model.state_dict())

    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    torch.save({"w": Trap()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(autopar.Error, match="could run code"):
        open_weights(model, tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_a_name_on_the_hub_downloads_only_what_is_needed(tmp_path, monkeypatch):
    model, asked = saved("llama", tmp_path), []

    def download(name, file, revision):
        asked.append((name, file))
        if not (tmp_path / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert_same(open_weights(build("llama", "meta"), "some/model"), model.state_dict())
    files = "adapter_config.json", "config.json", "model.safetensors"
    assert asked == [("some/model", file) for file in files]
    for path in (Path("some/model"), "./some/model", "gone.safetensors"):
        with pytest.raises(autopar.Error, match="there is no such file or folder"):
            open_weights(model, path)


def test_memory_does_not_grow_with_the_model(tmp_path):
    def resident():
        return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    with torch.device("meta"):
        model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(64)))
    save_file({k: torch.ones(512, 512) for k in model.state_dict()}, tmp_path / "w.safetensors")
    for source in (tmp_path / "w.safetensors", None):
        weights, before = open_weights(model, source), resident()
        assert all(tensor.any() for tensor in weights.values())
        assert resident() - before < 24 << 20


def test_a_file_that_changes_after_it_was_opened_is_refused(tmp_path):
    save_file({"weight": torch.ones(2, 2)}, tmp_path / "w.safetensors")
    weights = open_weights(nn.Linear(2, 2, bias=False), tmp_path / "w.safetensors")
    save_file({"weight": torch.ones(3, 2)}, tmp_path / "w.safetensors")
    with pytest.raises(autopar.Error, match="has changed since it was opened"):
        weights["weight"]


def state_of(tensors):
    return [([name], "float32", list(tensor.shape)) for name, tensor in tensors.items()]


def test_a_program_of_another_head_and_fewer_layers_gets_weights_and_buffers(tmp_path):
    model = saved("mixtral", tmp_path).model
    want = {f"net.{k}": x for k, x in model.state_dict().items() if "layers.1" not in k}
    want["net.rotary_emb.inv_freq"] = model.rotary_emb.inv_freq
    with pytest.warns(autopar.WeightsWarning, match=r"does not use: .*model\.layers\.1"):
        assert_same(open_for_state(tmp_path / "model.safetensors", state_of(want)), want)
    with pytest.raises(autopar.Error, match=r"lacks 'net\.extra'"):
        open_for_state(tmp_path, state_of(want | {"net.extra": torch.ones(1)}))


def test_a_program_gets_nothing_without_a_known_configuration(tmp_path):
    state = state_of(saved("llama", tmp_path).state_dict())
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    assert open_for_state(tmp_path, state) is None and not (tmp_path / "sprung").exists()
    (tmp_path / "config.json").unlink()
    assert open_for_state(tmp_path, state) is None


def test_a_tie_that_the_meta_device_has_undone_is_named(tmp_path):
    model = saved("gpt2", tmp_path).to("meta")
    with pytest.raises(autopar.Error, match=r"lacks 'lm_head\.weight', .* model\.tie_weights\(\)"):
        open_weights(model, tmp_path)
    with pytest.warns(autopar.WeightsWarning, match=r"separate values for 'lm_head\.weight'"):
        open_weights(model)
    model.tie_weights()
    weights = open_weights(model, tmp_path)
    assert torch.equal(weights["lm_head.weight"], tensors_in(tmp_path)["transformer.wte.weight"])


def test_a_folder_fills_a_model_inside_another_but_not_two(tmp_path):
    want = saved("mixtral", tmp_path).state_dict(prefix="body.")
    model = nn.ModuleDict({"body": build("mixtral", "meta"), "head": nn.Linear(2, 2, bias=False)})
    with pytest.warns(autopar.WeightsWarning, match=r"lacks 'head\.weight'"):
        assert_same(open_weights(model, tmp_path), want | {"head.weight": model["head"].weight})
    model["teacher"] = build("mixtral", "meta")
    with pytest.raises(autopar.Error, match=r"lacks 'teacher\.model"):
        open_weights(model, tmp_path)


def test_a_folder_of_another_type_with_the_same_names_is_named(tmp_path):
    saved("llama", tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gemma"}')
    with pytest.warns(autopar.WeightsWarning, match="of type gemma, not llama"):
        open_weights(build("llama", "meta"), tmp_path)
