"""Adapters start, load and save as in peft, also over a base model on the meta device."""

import json

import peft
import pytest
import torch
from safetensors.torch import save_file

import autopar
from autopar.weights import open_weights
from weight_models import assert_same, build, save, scrambled, tensors_in

pytestmark = pytest.mark.filterwarnings("error::autopar.WeightsWarning", "ignore:.*save_embedding")

TARGETS = ["q_proj", "down_proj"]
METHODS = {
    "lora": lambda **more: peft.LoraConfig(r=4, target_modules=TARGETS, **more),
    "dora": lambda: METHODS["lora"](use_dora=True, modules_to_save=["lm_head"]),
    "tokens": lambda: METHODS["lora"](trainable_token_indices=[3, 7]),
    "embedding": lambda: peft.LoraConfig(r=4, target_modules=["embed_tokens"]),
    "ia3": lambda: peft.IA3Config(target_modules=TARGETS, feedforward_modules=["down_proj"]),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}
IDS = torch.arange(3, 11)[None]


def wrapped(method, base=None, device="cpu", **options):
    model = build("llama", device)
    model.name_or_path = model.config.name_or_path = str(base or "")
    if base and device == "cpu":
        model.load_state_dict(tensors_in(base))
    with torch.device("cpu" if method == "tokens" else device):
        return peft.get_peft_model(model, METHODS[method](**options)).eval()


def trained(model):
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.uniform_(-0.2, 0.2)
    return model


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    scrambled(build("llama")).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("device", ["meta", "cpu"])
@pytest.mark.parametrize("method", [name for name in METHODS if name != "prompt"])
def test_a_new_adapter_leaves_the_base_model_as_it_is(method, device, base):
    weights, model = open_weights(wrapped(method, device=device), base), wrapped(method)
    model.load_state_dict(weights)
    assert torch.allclose(model(IDS).logits, wrapped(method, base)(IDS).logits, atol=1e-6)
    assert all(weights[name].std() > 0.03 for name in weights if ".lora_A." in name)


@pytest.mark.parametrize("method", METHODS)
def test_an_adapter_is_saved_and_loaded_as_by_peft(method, base, tmp_path):
    model, got, want = trained(wrapped(method, base)), tmp_path / "got", tmp_path / "want"
    model.save_pretrained(want)
    empty = wrapped(method, base, "meta")
    assert_same(open_weights(empty, want), model.state_dict())

    save(empty, got, model.state_dict())
    assert {x.name for x in got.iterdir()} == {x.name for x in want.iterdir()}
    assert_same(tensors_in(got), tensors_in(want))
    assert peft.PeftConfig.from_pretrained(got) == peft.PeftConfig.from_pretrained(want)
    loaded = peft.PeftModel.from_pretrained(type(build("llama")).from_pretrained(base), got)
    assert torch.equal(loaded(IDS).logits, model(IDS).logits)


def test_a_real_base_keeps_its_weights(base, tmp_path):
    model = trained(wrapped("lora", base))
    model.save_pretrained(tmp_path)
    other = wrapped("lora")
    adapter = {name: x for name, x in model.state_dict().items() if "lora_" in name}
    assert_same(open_weights(other, tmp_path), other.state_dict() | adapter)


def test_an_adapter_that_transformers_holds_saves_as_one(base, tmp_path):
    model, empty = type(build("llama")).from_pretrained(base), build("llama", "meta")
    for each in (model, empty):
        each.add_adapter(METHODS["lora"]())
    trained(model).save_pretrained(tmp_path / "want")
    assert_same(open_weights(empty, tmp_path / "want"), model.state_dict())
    save(empty, tmp_path / "got", model.state_dict())
    assert_same(tensors_in(tmp_path / "got"), tensors_in(tmp_path / "want"))


def test_an_adapter_with_a_tensor_for_each_expert_is_converted(tmp_path):
    config = peft.LoraConfig(r=2, target_modules=["w1", "w2", "w3"])
    config.save_pretrained(tmp_path)
    tensors = {}
    for layer in range(2):
        for expert in range(11):
            for name, (rows, columns) in {"w1": (48, 32), "w2": (32, 48), "w3": (48, 32)}.items():
                start = f"base_model.model.model.layers.{layer}.block_sparse_moe.experts.{expert}"
                tensors[f"{start}.{name}.lora_A.weight"] = torch.randn(2, columns)
                tensors[f"{start}.{name}.lora_B.weight"] = torch.randn(rows, 2)
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    model = peft.PeftModel.from_pretrained(build("mixtral"), tmp_path)
    want = {name: x.clone() for name, x in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.detach().zero_()
    assert_same(open_weights(model, tmp_path), want)


def test_an_adapter_that_does_not_fit_is_refused(base, tmp_path):
    wrapped("lora", base).save_pretrained(tmp_path)
    for model, words in (
        (build("llama"), "holds an adapter, but the model has none"),
        (wrapped("lora", lora_alpha=3), "lora_alpha is 8, but the model's adapter has 3"),
        (wrapped("ia3"), "peft_type is 'LORA', but the model's adapter has 'IA3'"),
        (wrapped("lora", modules_to_save=["lm_head"]), "lacks .*lm_head"),
    ):
        with pytest.raises(autopar.Error, match=words):
            open_weights(model, tmp_path)
    with pytest.raises(autopar.Error, match="'pissa' changes the base model's weights"):
        open_weights(wrapped("lora", init_lora_weights="pissa"), base)

    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": None}))
    with pytest.raises(autopar.Error, match="has no base_model_name_or_path"):
        open_weights(wrapped("lora", device="meta"), tmp_path)
