"""State that training has made NaN or infinite is never saved, but all other state is."""

import math

import pytest
import safetensors.torch
import torch

import autopar
from models import Expression
from training import compile_model

GOOD = {"x": torch.ones(2, 4)}


def with_last(value):
    """Only the last rank's shard of the weight sees the value."""
    x = GOOD["x"].clone()
    x[:, -1] = value
    return {"x": x}


def start(model, **strategy):
    return autopar.Trainer(compile_model(model, GOOD, **strategy), model.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_diverged_weights_replace_nothing(dtype, tmp_path):
    model = Expression(lambda w, x: (w * x).sum(), w=torch.ones(4, dtype=dtype))
    weights = tmp_path / "weights"
    with start(model, mesh="tp=2", layouts={"w": "tp"}) as trainer:
        trainer.save_weights(weights)
        before = weights.read_bytes()
        for scheme, value, word in [
            ("", math.nan, "a NaN"),
            ("memory://", math.inf, "an infinity"),
        ]:
            folder = f"{scheme}{tmp_path}/run"
            trainer.save(folder, "good")
            trainer.step(with_last(value))
            with pytest.raises(autopar.Error, match=f"diverged: the weight 'w' holds {word}"):
                trainer.save(folder, "bad", keep_last=1)
            with pytest.raises(autopar.Error, match="diverged"):
                trainer.save_weights(weights)
            assert trainer.load(folder) == (0, "good")
            assert trainer.save(folder) == 1
    assert weights.read_bytes() == before


def test_an_overflow_in_the_optimizer_spoils_checkpoints_but_not_weights(tmp_path):
    model = Expression(lambda w, x: (w * x).sum(), w=torch.ones(4))
    with start(model, optimizer={"type": "adam"}) as trainer:
        trainer.step(with_last(1e30))
        with pytest.raises(autopar.Error, match=r"'w\.exp_avg_sq' holds an infinity"):
            trainer.save(tmp_path)
        trainer.save_weights(tmp_path)
    assert safetensors.torch.load_file(tmp_path / "model.safetensors")["w"].isfinite().all()


@pytest.mark.parametrize("kind", ["adam", "adamw"])
def test_infinities_from_the_start_and_a_nan_loss_are_no_divergence(kind, tmp_path):
    model = Expression(
        lambda w, mask, x: (w + mask + x).softmax(-1)[:, 0].sum() + (x - 2).sqrt().sum(),
        w=torch.tensor([0, 0, 0, -math.inf]),
    )
    model.register_buffer("mask", torch.tensor([0, 0, -math.inf, 0]))
    compiled = compile_model(model, GOOD, optimizer={"type": kind})
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        assert math.isnan(trainer.step(GOOD)["loss"])
        trainer.save(tmp_path)
        trainer.save_weights(tmp_path)
    with autopar.Trainer(compiled, {"w": torch.zeros(4), "mask": torch.zeros(4)}) as resumed:
        resumed.load(tmp_path)
        assert resumed.save(tmp_path) == 1
    # These can only be what an earlier run diverged to.
    spoilt = model.state_dict() | {"w": torch.tensor([math.nan, math.inf] * 2)}
    with autopar.Trainer(compiled, spoilt) as trainer, pytest.raises(autopar.Error, match="NaN"):
        trainer.save(tmp_path, keep_last=1)


def test_given_nans_may_stay_but_not_spread(tmp_path):
    model = Expression(lambda w, x: (w * x).sum(), w=torch.tensor([math.nan, 1, 1, 1]))
    with start(model) as trainer:
        trainer.step(GOOD)
        trainer.save(tmp_path)
    with start(Expression(lambda w, x: (w * x).sum(), w=torch.ones(4))) as trainer:
        trainer.load(tmp_path)
        trainer.save(tmp_path)
        trainer.step(with_last(math.nan))
        with pytest.raises(autopar.Error, match="diverged"):
            trainer.save(tmp_path)


def test_running_statistics_can_diverge_alone(tmp_path):
    model = torch.nn.BatchNorm1d(4)
    program = autopar.from_torch(model, GOOD, loss=lambda m, b: m(b["x"])[:, 0].sum())
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd"}})
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        trainer.step(with_last(torch.tensor([1e30, -1e30])))
        with pytest.raises(autopar.Error, match="the buffer 'running_var' holds an infinity"):
            trainer.save_weights(tmp_path)


def test_an_overflow_that_loss_scaling_will_skip_can_be_saved(tmp_path):
    model = Expression(lambda w, x, seen: (x @ w).sum() + seen.add_(x.sum()), w=torch.ones(4, 2))
    model.register_buffer("seen", torch.zeros(()))
    with start(model, amp={"dtype": "f16"}, gradient_merge={"k_steps": 2}) as trainer:
        trainer.step(with_last(math.inf))
        trainer.save(tmp_path)
        trainer.load(tmp_path)
        assert trainer.step(GOOD)["skipped"]
        trainer.save_weights(tmp_path)
