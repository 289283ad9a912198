"""Batches, weights and strategies give the same result in the forms that people have them in."""

import codecs
import json

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from torch import nn

import autopar
from training import SGD, assert_equal_states, assert_same_training, train, train_in_pytorch


class Scorer(nn.Module):
    """It has a child that is called as `DistributedDataParallel` calls its own."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.weight = nn.Parameter(torch.randn(2, 4))
        self.module = nn.Linear(4, 2, bias=False)
        self.embed = nn.Embedding(5, 4)

    def forward(self, input_ids, keep, scale):
        x = (self.embed(input_ids) * scale[..., None]).masked_fill(~keep[..., None], 0)
        return (self.module(x).sin() @ self.weight).square().mean()


MODEL = Scorer()
WEIGHTS = MODEL.state_dict()
IDS = torch.tensor([[1, 2, 3], [4, 1, 0], [2, 0, 0]])
BATCH = {"input_ids": IDS, "keep": IDS > 0, "scale": torch.arange(9.0).view(3, 3) - 4}
STRATEGY = {"mesh": "dp=2,tp=2", "layouts": {"weight": "_,tp"}, "optimizer": SGD}


@pytest.fixture(scope="module")
def program():
    return autopar.from_torch(MODEL, BATCH)


@pytest.fixture(scope="module")
def compiled(program):
    return autopar.compile(program, STRATEGY)


def step(compiled, batch=BATCH, weights=WEIGHTS):
    with autopar.Trainer(compiled, weights) as trainer:
        return {"loss": torch.tensor(trainer.step(batch)["loss"]), **trainer.state_dict()}


def test_the_clean_form_trains_like_pytorch(program):
    actual = train(MODEL, [BATCH], program=program, **STRATEGY)
    assert_same_training(MODEL, actual, train_in_pytorch(MODEL, [BATCH]))


def field_of_a_record(tensor):
    array = tensor.numpy()
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


FORMS = {
    "transposed": lambda t: t.T.contiguous().T,
    "sliced": lambda t: t.repeat_interleave(2, 1)[:, 1::2],
    "numpy": torch.Tensor.numpy,
    "reversed": lambda t: t.numpy()[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda t: np.broadcast_to(t.numpy(), t.shape),
    "big-endian": lambda t: t.numpy().astype(t.numpy().dtype.newbyteorder(">")),
    "record": field_of_a_record,
    "int32": torch.Tensor.int,
    "int8": lambda t: t.numpy().astype(np.int8),
    "f64": lambda t: t.double() if t.is_floating_point() else t,
    "bf16": lambda t: t.bfloat16() if t.is_floating_point() else t,
    "negated view": lambda t: torch.complex(t, -t).conj().imag if t.is_floating_point() else t,
    "lists": torch.Tensor.tolist,
    "rows": lambda t: list(t.numpy()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_in_any_form(compiled, form):
    batch = {name: FORMS[form](tensor) for name, tensor in BATCH.items()}
    assert_equal_states(step(compiled, batch), step(compiled))


@pytest.fixture(scope="module")
def tokenize():
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate("_abcd")}, unk_token="_")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")

    def tokenize(texts, **options):
        encoding = tokenizer(texts, **{"return_token_type_ids": False, **options})
        encoding.update(keep=BATCH["keep"], scale=BATCH["scale"])
        return encoding

    return tokenize


@pytest.mark.parametrize("kind", ["pt", "np", None])
def test_a_tokenizers_output(compiled, tokenize, kind):
    extras = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
    encoding = tokenize(["a b c", "d a _", "b _ _"], return_tensors=kind, **extras)
    assert {"attention_mask", "offset_mapping"} <= encoding.keys()
    assert_equal_states(step(compiled, encoding), step(compiled))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'input_ids' in the batch has lists of 1 to 3 elements in dimension 1; pad it"),
        ({"padding": True}, "no input 'attention_mask', which may change the result"),
        (
            {"padding": True, "return_attention_mask": False, "return_token_type_ids": True},
            "no input 'token_type_ids', which may change the result",
        ),
    ],
    ids=["ragged", "mask", "types"],
)
def test_a_tokenizers_output_that_means_something_else(compiled, tokenize, options, message):
    with pytest.raises(autopar.Error, match=message):
        step(compiled, tokenize(["a b c", "d a", "b"], **options))


def test_other_keys_are_refused_unless_they_hold_nothing(compiled):
    assert_equal_states(step(compiled, BATCH | {"labels": None}), step(compiled))
    with pytest.raises(autopar.Error, match="no input 'labels'"):
        step(compiled, BATCH | {"labels": IDS})


def endless_list():
    items = []
    items += [items, items]
    return [items]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("input_ids", IDS.float(), "has dtype f32, but the program is compiled for i64"),
        ("input_ids", [[2**64] * 3] * 3, "does not fit 64 bits"),
        ("input_ids", [["a"] * 3] * 3, "str, not a number"),
        ("input_ids", [[1, 2, 3], 4, 5], "both lists and numbers"),
        ("input_ids", endless_list(), "limit of 64 levels"),
        ("input_ids", np.ma.masked_equal(IDS.numpy(), 0), "are masked"),
        ("input_ids", np.full((3, 3), "a"), "cannot be read"),
        ("input_ids", torch.utils.data.default_collate(IDS.tolist()), "rows or.*columns"),
        ("keep", IDS, "holds 2, which does not fit"),
        ("scale", IDS + 2**24, "holds 16777217, which does not fit"),
        ("scale", IDS.double() * 1e300, r"holds 1e\+300, which does not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_that_would_change_is_refused(compiled, name, value, message):
    with pytest.raises(autopar.Error, match=f"'{name}'.*{message}"):
        step(compiled, BATCH | {name: value})


RENAMINGS = {
    "ddp": lambda name: f"module.{name}",
    "compiled": lambda name: f"_orig_mod.{name}",
    "both": lambda name: f"_orig_mod.module.{name}",
    "children": lambda name: "module." + name.replace(".", "._orig_mod."),
    "checkpointed": lambda name: name.replace(".", "._checkpoint_wrapped_module."),
    "fsdp": lambda name: "_fsdp_wrapped_module." + name.replace(".", "._fsdp_wrapped_module."),
}


@pytest.mark.parametrize("wrapper", RENAMINGS)
def test_weights_of_a_wrapped_model(compiled, wrapper, tmp_path):
    weights = {RENAMINGS[wrapper](name): tensor for name, tensor in WEIGHTS.items()}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    for source in (weights, tmp_path / "model.safetensors", tmp_path):
        assert_equal_states(step(compiled, weights=source), step(compiled))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("_orig_mod.embed.weight", "'embed.weight' and '_orig_mod.embed.weight'.*values differ"),
        ("module.embed.weight", "no weight 'module.embed.weight'"),
    ],
)
def test_two_values_for_one_weight_are_refused(compiled, extra, message):
    with pytest.raises(autopar.Error, match=message):
        step(compiled, weights=WEIGHTS | {extra: torch.zeros(5, 4)})


def test_weights_in_bf16_or_in_numpy(compiled):
    rounded = {name: tensor.bfloat16() for name, tensor in WEIGHTS.items()}
    arrays = {name: np.asfortranarray(tensor.double().numpy()) for name, tensor in rounded.items()}
    expected = step(compiled, weights={name: tensor.float() for name, tensor in rounded.items()})
    assert_equal_states(step(compiled, weights=rounded), expected)
    assert_equal_states(step(compiled, weights=arrays), expected)


def test_a_bf16_model_takes_weights_and_inputs_in_f32():
    model, rounded = Scorer().bfloat16(), BATCH | {"scale": BATCH["scale"].bfloat16()}
    # Masters would keep the bits that the weights lose.
    strategy = STRATEGY | {"optimizer": STRATEGY["optimizer"] | {"master_weights": False}}
    compiled = autopar.compile(autopar.from_torch(model, rounded), strategy)
    actual = step(compiled)
    assert_equal_states(actual, step(compiled, rounded, model.state_dict()))
    assert actual["weight"].dtype == torch.bfloat16
    assert actual["loss"] == pytest.approx(model(**rounded).item(), rel=2**-6)


TYPED = {
    "Mesh": "DP = 2  TP = 2",
    "LAYOUTS": {"weight": "_, TP"},
    "optimizer": {"Type": "SGD", "LR": 0.1},
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_strategy_from_windows(program, compiled, encoding, tmp_path):
    path = tmp_path / "strategy.json"
    path.write_text(json.dumps(TYPED, indent=2), encoding=encoding, newline="\r\n")
    assert bytes(autopar.compile(program, path)) == bytes(compiled)


def test_a_cluster_from_windows(program, tmp_path):
    def explain(memory, **options):
        device = {"type": "cpu", "memory": memory, "sp_gflops": 50}
        cluster = {"machines": 1, "devices_per_machine": 4, "device": device}
        (tmp_path / "cluster.json").write_text(json.dumps(cluster, indent=2), **options)
        return autopar.explain(program, STRATEGY | {"cluster": str(tmp_path / "cluster.json")})

    assert explain("2 GiB", encoding="utf-16", newline="\r\n").text == explain(2).text


def test_a_strategy_past_the_limits_is_refused(program, tmp_path):
    path = tmp_path / "strategy.json"
    with path.open("wb") as file:
        file.truncate((64 << 20) + 1)
    endless = {}
    endless["amp"] = endless
    for strategy, message in [(path, "64 MiB"), ("/dev/zero", "64 MiB"), (endless, "64 levels")]:
        with pytest.raises(autopar.Error, match=f"limit of {message}"):
            autopar.compile(program, strategy)
    path.write_bytes(codecs.BOM_UTF16_LE + b"{")
    with pytest.raises(autopar.Error, match="byte-order mark says UTF-16"):
        autopar.compile(program, path)
