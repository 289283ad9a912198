"""Checkpoints of a job with one process for each rank."""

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
from test_mpi import LOOPBACK
from training import compile_model

# After five steps a merge is half done, and the replicas have drifted apart.
STRATEGY = {
    "mesh": "dp=3",
    "optimizer": {"type": "adam"},
    "gradient_merge": {"k_steps": 2},
    "communication": {"local_sgd": {"k_steps": 3}},
}


def read_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def check_urls(report, rank, root):
    assert report["saved"] == [0, 1]
    assert report["uploaded"] == ["manifest.json"] * (rank == 0) + [f"rank-{rank}.safetensors"]
    assert all("cut off" in message for message in report["cut off"])
    assert "all ranks must reach the same store" in report["unshared"]
    assert report["damaged"].startswith(f"rank 2: {root}/damaged/0/rank-2.safetensors")
    assert report["loaded"] == [1, 0]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_processes_save_load_and_refuse_together(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPAR_THREADS", "1")
    model, batch = Regression(), regression_batches()[0]
    compiled = compile_model(model, batch, **STRATEGY)
    compiled.save(tmp_path / "model.apx")
    safetensors.torch.save_file(batch, tmp_path / "batch.safetensors")
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        trainer.save_weights(tmp_path)
        trainer.save(tmp_path / "threads")
        for _ in range(5):
            trainer.step(batch)
        trainer.save(tmp_path / "threads", "five")
        losses = [trainer.step(batch)["loss"] for _ in range(2)]
        trainer.save(tmp_path / "damaged", 0)
    expected = read_files(tmp_path / "damaged/0")
    # This hits a replica's own copy, which only its process reads.
    victim = bytearray(expected["rank-2.safetensors"])
    victim[8 + int.from_bytes(victim[:8], "little")] ^= 1
    (tmp_path / "damaged/0/rank-2.safetensors").write_bytes(victim)

    script = Path(__file__).with_name("checkpoint_rank.py")
    subprocess.run(
        [
            "mpirun",
            "--oversubscribe",
            "--timeout",
            "300",
            "-n",
            "3",
            sys.executable,
            script,
            tmp_path,
        ],
        env=os.environ | LOOPBACK,
        check=True,
    )
    for rank in range(3):
        report = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        assert report["loaded"] == [1, "five"]
        assert report["damaged"].startswith(f"rank 2: {tmp_path}/damaged/0/rank-2.safetensors")
        assert "see different checkpoints" in report["disagreeing"]
        assert "must share the checkpoint folder" in report["unshared"]
        for message, cause in zip(report["arguments"], ["status", "number", "path"], strict=True):
            assert cause in message
            assert message.startswith("rank 1: ") == (rank != 1)
        assert report["losses"] == losses
        assert report["saved"] == [0, 1]
        check_urls(report["url"], rank, f"shelf://{tmp_path}")
    assert not (tmp_path / "never").exists()
    assert read_files(tmp_path / "shelf/1") == read_files(tmp_path / "downloaded/0") == expected
    assert not (tmp_path / "shelf/0").exists()
    assert not list((tmp_path / "private-0").iterdir())
    assert [path.name for path in (tmp_path / "processes").iterdir()] == ["1"]
    assert read_files(tmp_path / "processes/1") == expected
