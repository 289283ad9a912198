"""The package and the tools, each in a fresh process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import autopar
from models import Regression, regression_batches
from training import SGD, History, assert_same_training, train_in_pytorch

TOOLS = Path(__file__).parents[2] / "build" / "bin"
MODEL = Regression().float()
BATCHES = [{name: t.float() for name, t in batch.items()} for batch in regression_batches()]

TRAIN = """
import autopar, safetensors.numpy
compiled = autopar.compile(autopar.load_program("model.mlir"), "strategy.json")
trainer = autopar.Trainer(compiled, "weights.safetensors")
batch = {k: v[:5] for k, v in safetensors.numpy.load_file("batches.safetensors").items()}
print(trainer.evaluate(batch)["loss"])
"""
USE_TORCH = """
import torch, torch.export
assert (torch.ones(300, 300) @ torch.ones(300, 300)).mean() == 300
"""


def run(folder, *command, **environment):
    options = {"cwd": folder, "env": os.environ | environment, "timeout": 300}
    return subprocess.run(command, capture_output=True, text=True, **options)


def output_of(folder, *command):
    result = run(folder, *command)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    autopar.from_torch(MODEL, BATCHES[0]).save(folder / "model.mlir")
    (folder / "strategy.json").write_text(json.dumps({"mesh": "dp=2", "optimizer": SGD}))
    safetensors.torch.save_file(MODEL.state_dict(), folder / "weights.safetensors")
    joined = {name: torch.cat([batch[name] for batch in BATCHES]) for name in BATCHES[0]}
    safetensors.torch.save_file(joined, folder / "batches.safetensors")
    arguments = ("compile", "model.mlir", "--strategy", "strategy.json", "-o", "model.exe")
    output_of(folder, TOOLS / "autopar", *arguments)
    return folder


@pytest.mark.parametrize(
    "script",
    [
        USE_TORCH + TRAIN * 2,
        TRAIN + "import sys; assert 'torch' not in sys.modules" + USE_TORCH + TRAIN,
    ],
    ids=["torch_first", "autopar_first"],
)
def test_either_import_order_works(folder, script):
    losses = [float(line) for line in output_of(folder, sys.executable, "-c", script).split()]
    assert losses == pytest.approx([MODEL(**BATCHES[0]).item()] * 2, rel=1e-5)


def test_running_an_executable_loads_no_compiler(folder):
    script = """
import autopar
autopar.Trainer(autopar.load_executable("model.exe"), "weights.safetensors")
print(open("/proc/self/maps").read())
"""
    mapped = output_of(folder, sys.executable, "-c", script)
    assert "libautopar_runtime" in mapped
    assert not any(name in mapped for name in ("libautopar_compiler", "libLLVM", "libtorch"))


def test_a_missing_library_is_explained(folder):
    result = run(folder, sys.executable, "-c", TRAIN, AUTOPAR_LIBRARY_DIR=str(folder))
    assert f"libautopar_compiler.so is not in {folder}" in result.stderr


def test_the_tools_train_like_pytorch(folder):
    files = ("--weights", "weights.safetensors", "--batches", "batches.safetensors")
    log = output_of(folder, TOOLS / "autopar-run", "model.exe", *files, "--output", "trained")
    outputs = [{"loss": float(line.split()[-1])} for line in log.splitlines()]
    actual = History(outputs, safetensors.torch.load_file(folder / "trained"))
    assert_same_training(MODEL, actual, train_in_pytorch(MODEL, BATCHES))


def test_the_tools_fail_with_a_message_and_write_nothing(folder):
    (folder / "bad.json").write_text('{"mesh": "dp=0"}')
    (folder / "cut.exe").write_bytes((folder / "model.exe").read_bytes()[:-9])
    files = ("--weights", "weights.safetensors", "--batches", "batches.safetensors")
    for tool, arguments, message in [
        ("autopar", ("compile", "model.mlir", "--strategy", "bad.json", "-o", "out"), "dp"),
        ("autopar-run", ("cut.exe", *files, "--output", "out"), "cut.exe"),
    ]:
        result = run(folder, TOOLS / tool, *arguments)
        assert result.returncode == 1
        assert message in result.stderr
        assert not (folder / "out").exists()
