"""Checkpoints that are written while training goes on."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch

import autopar
from models import Regression, regression_batches
from test_checkpoint_mpi import STRATEGY, read_files
from test_mpi import LOOPBACK
from training import compile_model

BATCH = regression_batches()[0]
MPIRUN = ["mpirun", "--oversubscribe", "--timeout", "120", "-n", "3"]


@pytest.fixture(scope="module")
def compiled():
    return compile_model(Regression(), BATCH, **STRATEGY)


@pytest.fixture
def trainer(compiled):
    with autopar.Trainer(compiled, Regression().state_dict()) as trainer:
        yield trainer


@pytest.mark.parametrize("transport", ["threads", "mpi"])
def test_a_job_saves_fails_and_exits(transport, compiled, tmp_path, monkeypatch):
    if transport == "mpi" and not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    monkeypatch.setenv("AUTOPAR_THREADS", "1")
    compiled.save(tmp_path / "model.apx")
    safetensors.torch.save_file(BATCH, tmp_path / "batch.safetensors")
    with autopar.Trainer(compiled, Regression().state_dict()) as trainer:
        trainer.save_weights(tmp_path)
        trainer.save(tmp_path / "first", "at exit")
        for step in range(1, 6):
            trainer.step(BATCH)
            trainer.save(tmp_path / "plain", step)

    command = [sys.executable, Path(__file__).with_name("background_rank.py"), tmp_path, transport]
    done = subprocess.run(
        [*MPIRUN, *command] if transport == "mpi" else [*command, "fail"],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=150,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    report, *others = [json.loads(path.read_text()) for path in tmp_path.glob("rank-*.json")]
    assert others == [report] * (2 if transport == "mpi" else 0)
    assert report["numbers"] == [0, 1, 2, 3, 4]
    assert report["waited"] == [4, None]
    for message in report["failures"]:
        assert message.startswith(f"the background save of checkpoint 5 in '{tmp_path}/run'")
        assert message.endswith("File too large")
    assert report["left"] == ["3", "4"]
    assert report["loaded"] == [4, 5]
    for number in "34":
        assert read_files(tmp_path / "run" / number) == read_files(tmp_path / "plain" / number)
    assert read_files(tmp_path / "exit/0") == read_files(tmp_path / "first/0")
    assert [path.name for path in (tmp_path / "exit").iterdir()] == ["0"]
    printed = [line for line in done.stderr.splitlines() if "background save" in line]
    if transport == "mpi":
        assert "only some processes save in the background" in report["mixed"]
        assert "must share the checkpoint folder" in report["unshared"]
        assert not printed
    else:
        [line] = printed
        assert line.startswith("autopar: error: the background save of checkpoint 1")


def test_a_load_and_close_wait_even_if_the_working_folder_changes(trainer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert trainer.save("run", "a", background=True) == 0
    assert trainer.load("run") == (0, "a")
    assert trainer.save(f"file://{tmp_path}/run", background=True) == 1
    assert trainer.save("run", keep_last=1, background=True) == 2
    monkeypatch.chdir(tmp_path.parent)
    trainer.close()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["2"]


def test_the_call_itself_refuses_what_it_can(trainer, tmp_path):
    with pytest.raises(autopar.Error, match="URL 'memory://run' in the background"):
        trainer.save("memory://run", background=True)
    (tmp_path / "file").touch()
    with pytest.raises(autopar.Error, match="Not a directory"):
        trainer.save(tmp_path / "file", background=True)
    trainer.save(tmp_path / "run", background=True)
    for _ in range(2):
        trainer.step(BATCH | {"x": BATCH["x"] * float("nan")})
    with pytest.raises(autopar.Error, match="training has diverged"):
        trainer.save(tmp_path / "run", keep_last=1, background=True)
    assert trainer.wait_for_save() is None
    assert trainer.load(tmp_path / "run").number == 0
