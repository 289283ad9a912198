"""Executables for several batch shapes take turns on one state."""

import copy
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

import autopar
from test_mpi import LOOPBACK
from training import (
    SGD,
    History,
    assert_equal_states,
    assert_same_training,
    run_steps,
    train_in_pytorch,
)

ADAMW = {"type": "adamw", "lr": 0.01, "eps": 1e-3, "clip_norm": 1.0}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(6, 18), nn.Linear(6, 6)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 3, 2)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(heads.transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.places = nn.Embedding(11, 6), nn.Parameter(torch.randn(8, 6))
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, ids):
        x = self.blocks(self.embedding(ids) + self.places[: ids.shape[1]])
        logits = F.linear(x, self.embedding.weight)
        return F.cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten())


MODEL = Decoder()
# A short last batch that leaves ranks empty, a full one, and a shorter length bucket.
SHAPES = [(1, 7), (5, 7), (5, 3)]
BATCHES = [{"ids": torch.randint(11, SHAPES[index])} for index in (1, 2, 0, 1, 0, 2)]


@functools.cache
def program(shape):
    return autopar.from_torch(MODEL, {"ids": torch.zeros(shape, dtype=torch.long)})


def compile_shapes(shapes=SHAPES, **strategy):
    return [autopar.compile(program(shape), {"optimizer": ADAMW, **strategy}) for shape in shapes]


def train(executables, batches=BATCHES):
    return run_steps(executables, MODEL.state_dict(), batches)


def assert_like_pytorch(history):
    assert_same_training(MODEL, history, train_in_pytorch(MODEL, BATCHES, ADAMW))


@pytest.fixture(autouse=True)
def poisoned_scratch(monkeypatch):
    """No shape may count on what it left in the scratch memory that all share."""
    monkeypatch.setenv("AUTOPAR_POISON", "1")


@pytest.fixture(scope="module")
def sharded():
    return compile_shapes(mesh="dp=2", sharding={"stage": 3})


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2,tp=2"},
        {"mesh": "dp=3", "sharding": {"stage": 2}, "recompute": {"modules": ["blocks.*"]}},
    ],
    ids=lambda strategy: strategy["mesh"],
)
def test_shapes_train_like_pytorch(strategy):
    assert_like_pytorch(train(compile_shapes(**strategy)))


def test_the_first_report_fixes_the_choices_for_the_others():
    [first] = compile_shapes([(5, 7)], mesh="pp=2,tp=2", micro_batches=2)
    strategy = first.report()["strategy"]
    assert strategy["layouts"]
    assert strategy["pipeline"]["cuts"]
    last = compile_shapes([(1, 7)], **strategy | {"micro_batches": 1})
    bucket = compile_shapes([(5, 3)], **strategy, recompute={"modules": ["blocks.*"]})
    assert_like_pytorch(train([first, *last, *bucket]))


def test_the_loss_scale_counts_the_steps_of_all_shapes():
    amp = {"dtype": "f16", "init_loss_scaling": 4, "incr_every_n_steps": 2}
    outputs = train(compile_shapes(SHAPES[1:], amp=amp), BATCHES[:2] * 2).outputs
    assert [each["loss_scale"] for each in outputs] == [4, 8, 8, 16]


def test_one_update_merges_the_gradients_of_several_shapes():
    model = copy.deepcopy(MODEL)
    optimizer, outputs = torch.optim.SGD(model.parameters(), lr=SGD["lr"]), []
    for step, batch in enumerate(BATCHES, 1):
        loss = model(**batch)
        (loss / 3).backward()
        outputs.append({"loss": loss.item()})
        if step % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()
    actual = train(compile_shapes(mesh="dp=2", optimizer=SGD, gradient_merge={"k_steps": 3}))
    assert_same_training(MODEL, actual, History(outputs, model.state_dict()))


def test_a_checkpoint_does_not_depend_on_the_shapes(sharded, tmp_path):
    uninterrupted = train(sharded)
    assert_like_pytorch(uninterrupted)
    with autopar.Trainer(sharded[1:], MODEL.state_dict()) as trainer:
        outputs = [trainer.step(batch) for batch in BATCHES[:2]]
        trainer.save(tmp_path)
    with autopar.Trainer(sharded[::-1], MODEL.state_dict()) as trainer:
        trainer.load(tmp_path)
        assert outputs + [trainer.step(batch) for batch in BATCHES[2:]] == uninterrupted.outputs
        assert_equal_states(trainer.state_dict(), uninterrupted.state)


def test_evaluation_chooses_a_shape_too(sharded):
    with autopar.Trainer(sharded, MODEL.state_dict()) as trainer:
        with pytest.raises(autopar.Error, match=r"(?s)a batch of ids \[4, 7\].*ids \[5, 3\]"):
            trainer.step({"ids": BATCHES[0]["ids"][:4]})
        for batch in BATCHES:
            assert trainer.evaluate(batch)["loss"] == pytest.approx(MODEL(**batch).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("strategy", "difference"),
    [
        ({}, r"the layout of '\S+' is \[.*dp.*\] in the first"),
        ({"sharding": {"stage": 3}, "optimizer": ADAMW | {"beta1": 0.5}}, "'optimizer'.*0.5"),
    ],
    ids=["layout", "optimizer"],
)
def test_executables_of_other_strategies_are_refused(sharded, strategy, difference):
    other = compile_shapes(SHAPES[1:2], mesh="dp=2", **strategy)
    with pytest.raises(autopar.Error, match=f"cannot share one state: .*{difference}"):
        autopar.Trainer(sharded[:1] + other, MODEL.state_dict())


def test_a_plan_for_one_shape_serves_the_others():
    plan = autopar.plan(program(SHAPES[1]), {"optimizer": ADAMW, "auto": {"devices": 2}})
    assert_like_pytorch(train(compile_shapes(**plan)))


def train_in_processes(folder, executables, environment):
    for index, compiled in enumerate(executables):
        compiled.save(folder / f"{index}.apx")
    safetensors.torch.save_file(MODEL.state_dict(), folder / "weights.safetensors")
    (folder / "batches.json").write_text(json.dumps([batch["ids"].tolist() for batch in BATCHES]))
    script = Path(__file__).with_name("shapes_rank.py")
    result = subprocess.run(
        ["mpirun", "--oversubscribe", "-n", "2", sys.executable, script],
        cwd=folder,
        env=environment | LOOPBACK | {"AUTOPAR_TIMEOUT": "120"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    refusals, outputs = json.loads(result.stdout)
    assert "rank 1 was given a batch of ids [5, 3]" in refusals[0]
    assert refusals[1].startswith("rank 1: 'ids' in the batch is")
    return History(outputs, safetensors.torch.load_file(folder / "after.safetensors"))


needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")


@needs_mpi
def test_shapes_train_under_mpi(sharded, tmp_path):
    assert_like_pytorch(train_in_processes(tmp_path, sharded, dict(os.environ)))


@needs_mpi
def test_shapes_train_on_gpus(doubles, tmp_path):
    executables = compile_shapes(mesh="dp=2", sharding={"stage": 1}, target="cuda")
    assert_like_pytorch(train_in_processes(tmp_path, executables, doubles.environment()))
