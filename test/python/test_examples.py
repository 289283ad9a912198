"""The programs in examples/, against PyTorch statements of the same models."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import autopar
from training import assert_same_training, run_steps, train_in_pytorch

EXAMPLES = Path(__file__).parents[2] / "examples"


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(16, 64), nn.Linear(64, 4)

    def forward(self, features, labels):
        return functional.cross_entropy(self.head(self.hidden(features).relu()), labels)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(61, 32), nn.Embedding(16, 32)
        self.attention = nn.ModuleDict(
            {"norm": nn.LayerNorm(32), "qkv": nn.Linear(32, 96), "out": nn.Linear(32, 32)}
        )
        self.mlp = nn.ModuleDict(
            {"norm": nn.LayerNorm(32), "up": nn.Linear(32, 128), "down": nn.Linear(128, 32)}
        )
        self.norm = nn.LayerNorm(32)

    def forward(self, ids, labels):
        attention, mlp = self.attention, self.mlp
        x = self.tokens(ids) + self.positions.weight
        qkv = attention.qkv(attention.norm(x)).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        context = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + attention.out(context.transpose(1, 2).flatten(2))
        x = x + mlp.down(functional.gelu(mlp.up(mlp.norm(x)), approximate="tanh"))
        logits = self.norm(x) @ self.tokens.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


CASES = {
    "mlp": (Mlp, "mlp.json", {"type": "sgd", "lr": 0.1, "momentum": 0.9}),
    "gpt": (Gpt, "gpt.txtpb", {"type": "adamw", "lr": 0.01, "eps": 1e-4, "clip_norm": 1.0}),
}


def train_example(name, folder, steps):
    """Returns the initial weights, the batches and the history of training on them."""
    script = EXAMPLES / "make_data.py"
    subprocess.run([sys.executable, script, name, folder, f"--steps={steps}"], check=True)
    weights = load_file(folder / "weights.safetensors")
    inputs = load_file(folder / "batches.safetensors")
    batches = [{key: tensor[step] for key, tensor in inputs.items()} for step in range(steps)]
    program = autopar.load_program(EXAMPLES / f"{name}.mlir")
    compiled = autopar.compile(program, EXAMPLES / CASES[name][1])
    return weights, batches, run_steps(compiled, weights, batches)


@pytest.mark.parametrize("name", CASES)
def test_an_example_trains_like_pytorch(name, tmp_path):
    weights, batches, history = train_example(name, tmp_path, steps=5)
    make_model, _, optimizer = CASES[name]
    model = make_model()
    model.load_state_dict(weights)
    assert_same_training(model, history, train_in_pytorch(model, batches, optimizer))


@pytest.mark.parametrize("name", CASES)
def test_an_example_learns_its_data(name, tmp_path):
    _, _, history = train_example(name, tmp_path, steps=200)
    losses = torch.tensor([output["loss"] for output in history.outputs])
    assert losses[-20:].mean() < losses[0] / 4


def test_the_mixture_of_experts_learns_as_in_pytorch(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["experts.py", "--steps=80"])
    runpy.run_path(str(EXAMPLES / "experts.py"), run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line[0] == " "]
    ours, theirs = ([float(row[column]) for row in rows] for column in (1, 2))
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert ours[-1] < ours[0] / 2


@pytest.fixture
def with_model_and_text(tmp_path, monkeypatch):
    """Works in a folder that holds a tiny `model` with its tokenizer, and a `text`."""
    import tokenizers
    import transformers

    from hf_cases import WORDS, llama

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0")
    for part in (tokenizer, llama()):
        part.save_pretrained(tmp_path / "model")
    paragraphs = [" ".join(map(str, range(n, n + 12 + n % 5))) for n in range(1, 21)]
    (tmp_path / "text").write_text("\n\n".join(paragraphs))
    monkeypatch.chdir(tmp_path)


def test_pretraining_resumes_on_another_mesh(with_model_and_text, monkeypatch, capsys):
    def run(*options):
        common = ["--model=model", "--text=text", "--steps=6", "--length=8", "--layers=2"]
        monkeypatch.setattr(sys, "argv", ["pretrain.py", *common, *options])
        runpy.run_path(str(EXAMPLES / "pretrain.py"), run_name="__main__")
        return [float(x) for x in re.findall(r"loss (\S+),", capsys.readouterr().out)]

    whole = run("--mesh=dp=2", "--output=whole")
    assert run("--mesh=dp=2", "--stop=3") + run("--mesh=pp=2") == pytest.approx(whole, abs=2e-3)
    assert len(whole) == 6 and whole[-1] < whole[0]
    assert (
        load_file("pretrained/model.safetensors").keys()
        == load_file("whole/model.safetensors").keys()
    )


def test_the_lora_example_saves_the_adapter_that_transformers_trains(
    with_model_and_text, tmp_path, monkeypatch
):
    import peft

    from hf_cases import llama

    script, ids, logits = shutil.copy(EXAMPLES / "finetune_lora.py", tmp_path), torch.arange(9), []
    for options in (["--output=ours"], ["--output=stock", "--stock"]):
        monkeypatch.setattr(sys, "argv", [script, "--model=model", "--text=text", "--steps=3"])
        sys.argv += options
        runpy.run_path(script, run_name="__main__")
        folder = options[0].removeprefix("--output=")
        logits.append(peft.AutoPeftModelForCausalLM.from_pretrained(folder)(ids[None]).logits)
    torch.testing.assert_close(*logits, rtol=0, atol=1e-4)
    assert (logits[0] - llama()(ids[None]).logits).abs().max() > 1e-2
