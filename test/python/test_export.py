"""Pruned inference programs, from Python and from `autopar export`."""

import copy
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch

import autopar
import models
from training import SGD

TOOL = Path(__file__).parents[2] / "build" / "bin" / "autopar"
MODEL, BATCH = models.gpt2(dropout=0.2, layers=1), models.token_batches()[0]
TOKENS = {"input_ids": BATCH["input_ids"]}
SPLIT = {"mesh": "tp=2", "layouts": models.MEGATRON["gpt2"]}


@pytest.fixture(scope="module")
def program():
    return autopar.from_torch(MODEL, BATCH)


@pytest.fixture(scope="module")
def trained(program, tmp_path_factory):
    """A folder with the program and two checkpoints, and the model as each of those has it."""
    folder, history = tmp_path_factory.mktemp("trained"), []
    program.save(folder / "train.mlir")
    strategy = {"mesh": "dp=2", "sharding": {"stage": 3}, "optimizer": SGD | {"momentum": 0.9}}
    with autopar.Trainer(autopar.compile(program, strategy), MODEL.state_dict()) as trainer:
        for _ in range(2):
            trainer.step(BATCH)
            trainer.save(folder / "checkpoints")
            history.append(copy.deepcopy(MODEL).eval())
            history[-1].load_state_dict(trainer.state_dict())
        trainer.save_weights(folder / "weights.safetensors")
    return folder, history


def export(folder, *arguments, source="train.mlir"):
    command = [TOOL, "export", source, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def infer(program, weights, strategy=None):
    compiled = autopar.compile(program, strategy)
    assert compiled.report()["programs"][0]["optimizer_bytes"] == 0
    with autopar.Trainer(compiled, weights) as trainer:
        return trainer.evaluate(TOKENS)


@pytest.mark.parametrize("strategy", [{}, SPLIT], ids=["serial", "tp"])
def test_a_pruned_program_gives_the_logits_without_labels(program, strategy):
    outputs = infer(program.prune(["logits=lm_head"], ["input_ids"]), MODEL.state_dict(), strategy)
    expected = copy.deepcopy(MODEL).eval()(**TOKENS).logits
    torch.testing.assert_close(outputs, {"logits": expected})


@pytest.mark.parametrize(
    ("source", "number"),
    [
        (["--weights=weights.safetensors"], 1),
        (["--checkpoint=checkpoints"], 1),
        (["--checkpoint=checkpoints", "--checkpoint-number=0"], 0),
    ],
)
def test_an_export_runs_tensor_parallel(trained, tmp_path, source, number):
    folder, history = trained
    result = export(folder, *source, "--outputs=lm_head,hidden=transformer", "-o", tmp_path / "out")
    assert (result.returncode, result.stderr) == (0, "")
    outputs = infer(autopar.load_program(tmp_path / "out/program.mlir"), tmp_path / "out", SPLIT)
    model = history[number]
    torch.testing.assert_close(outputs["lm_head"], model(**TOKENS).logits)
    torch.testing.assert_close(outputs["hidden"], model.transformer(**TOKENS).last_hidden_state)


def test_weights_that_the_outputs_do_not_need_are_left_out(trained, tmp_path):
    folder, history = trained
    result = export(folder, "--checkpoint=checkpoints", "--outputs=transformer.wte", "-o", tmp_path)
    assert result.returncode == 0, result.stderr
    [table] = safetensors.torch.load_file(tmp_path / "model.safetensors").values()
    assert torch.equal(table, history[1].transformer.wte.weight)


def test_a_refused_export_writes_nothing(trained, tmp_path):
    folder, _ = trained
    other = models.Regression()
    autopar.from_torch(other, models.regression_batches()[0]).save(tmp_path / "other.mlir")
    for source, arguments, message in [
        ("train.mlir", [], "either --weights or --checkpoint"),
        ("train.mlir", ["--weights=weights.safetensors", "--checkpoint-number=0"], "needs --che"),
        ("train.mlir", ["--checkpoint=checkpoints", "--outputs=lm_haed"], "mean 'lm_head'"),
        ("train.mlir", ["--checkpoint=checkpoints", "--inputs=input_ids"], "also need 'labels'"),
        (tmp_path / "other.mlir", ["--checkpoint=checkpoints"], "lacks 'layers.0.weight'"),
        (tmp_path / "other.mlir", ["--weights=weights.safetensors"], "'layers.0.weight'"),
    ]:
        result = export(folder, *arguments, "-o", tmp_path / "out", source=source)
        assert result.returncode == 1
        assert message in result.stderr
        assert not (tmp_path / "out").exists()
    result = export(folder, f"--weights={tmp_path}", "-o", tmp_path)
    assert "would overwrite" in result.stderr


def test_names_must_be_strings(program):
    with pytest.raises(autopar.Error, match="outputs holds"):
        program.prune([1])
