"""Adam's counts and the masters, across checkpoints and executables of each format version.

Under a constant gradient, Adam with the right count moves a weight by the learning rate in a step.
"""

import json
import platform
from pathlib import Path

import pytest
import torch

import autopar
from models import Expression
from training import compile_model

FIXTURES = Path(__file__).parent.parent / "fixtures"
OLD = FIXTURES / "executable-v1"
BATCH = {"x": torch.tensor([1.0, -1.0])}
ZEROS = {"w": torch.zeros(2), "masked": torch.zeros(2)}


@pytest.fixture(scope="module")
def compiled():
    strategy = json.loads((OLD / "adam.json").read_text())
    del strategy["cpu_features"]
    return autopar.compile(autopar.load_program(OLD / "adam.mlir"), strategy)


def assert_next_step_is(trainer, count):
    trainer.step(BATCH)
    assert trainer.state_dict()["w"].tolist() == [-count / 8, count / 8]


@pytest.mark.parametrize("folder", ["checkpoint-v1-adam", "checkpoint-v2"])
def test_a_stored_checkpoint_loads_in_full(compiled, folder):
    """Each was saved after three steps. They must never be written anew."""
    with autopar.Trainer(compiled, ZEROS) as trainer:
        trainer.load(FIXTURES / folder)
        assert_next_step_is(trainer, 4)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are for x86-64")
def test_an_executable_with_one_count_saves_and_loads(compiled, tmp_path):
    with autopar.Trainer(autopar.load_executable(OLD / "adam.apx"), ZEROS) as trainer:
        trainer.load(FIXTURES / "checkpoint-v1-adam")
        assert_next_step_is(trainer, 4)
        trainer.save(tmp_path)
        # It has no place for the masters.
        trainer.load(FIXTURES / "checkpoint-v2", partial=True)
        assert_next_step_is(trainer, 4)
        trainer.load(tmp_path)
        assert_next_step_is(trainer, 5)
    with autopar.Trainer(compiled, ZEROS) as trainer:
        trainer.load(tmp_path, partial=True)
        assert_next_step_is(trainer, 5)


@pytest.mark.parametrize("kind", ["adam", "lamb"])
def test_a_weight_unfrozen_on_resuming_has_its_own_count(kind, tmp_path):
    model = Expression(
        lambda x, head, body: (x * (head + body)).sum(), head=torch.ones(2), body=torch.ones(2)
    )
    # LAMB rescales the direction, so there the count shows only in its balance with the decay.
    optimizer = {"type": kind, "lr": 0.01, "weight_decay": 0.5}

    def run(steps, load=False):
        compiled = compile_model(model, BATCH, optimizer=optimizer)
        with autopar.Trainer(compiled, model.state_dict()) as trainer:
            if load:
                trainer.load(tmp_path, partial=True)
            for _ in range(steps):
                trainer.step(BATCH)
            trainer.save(tmp_path)
            return trainer.state_dict()

    early, late = run(3), run(23)
    model.body.requires_grad_(False)
    run(20)
    model.body.requires_grad_(True)
    resumed = run(3, load=True)
    assert torch.equal(resumed["body"], early["body"])
    assert torch.equal(resumed["head"], late["head"])
