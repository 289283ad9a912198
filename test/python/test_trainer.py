"""The Trainer's inputs, outputs and lifetime."""

import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch

import autopar
from autopar._native import dlpack, runtime_api
from models import Expression, Regression, regression_batches
from training import assert_equal_states, compile_model

MODEL = Regression()
BATCH = regression_batches()[0]
LOSS = pytest.approx(MODEL(**BATCH).item(), rel=1e-12)


@pytest.fixture(scope="module")
def compiled():
    return compile_model(MODEL, BATCH, mesh="dp=2")


def _read_only(tensor):
    array = tensor.numpy().copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        lambda tensor: tensor.clone().requires_grad_(),
        lambda tensor: tensor.T.contiguous().T,
        lambda tensor: torch.cat([tensor, tensor], dim=1)[:, tensor.shape[1] :],
        lambda tensor: np.asfortranarray(tensor.numpy()),
        _read_only,
    ],
    ids=["requires_grad", "transposed", "offset", "numpy", "read_only"],
)
def test_a_batch_is_any_dlpack_tensors(compiled, convert):
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        assert trainer.step({name: convert(t) for name, t in BATCH.items()}) == {"loss": LOSS}


def test_every_type_goes_in_and_comes_out():
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
    batch = {name: torch.tensor([3, 0, 100]).to(getattr(torch, name)) for name in names.split()}
    model = torch.nn.Module()
    model.forward = lambda **xs: {**xs, **{f"{name}.first": x[0] for name, x in xs.items()}}
    compiled = autopar.compile(autopar.from_torch(model, batch), {"mesh": "dp=2"})
    with autopar.Trainer(compiled, {}) as trainer:
        outputs = trainer.evaluate(batch)
    for name, tensor in batch.items():
        torch.testing.assert_close(outputs[name], tensor, rtol=0, atol=0)
        first = outputs[f"{name}.first"]
        assert (first, type(first)) == (tensor[0].item(), type(tensor[0].item()))


def test_weights_come_from_parameters_or_a_file(compiled, tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.torch.save_file(MODEL.state_dict(), path)
    for weights in (dict(MODEL.named_parameters()), path, str(path)):
        with autopar.Trainer([compiled], weights) as trainer:
            assert_equal_states(trainer.state_dict(), MODEL.state_dict())


def test_weights_are_copied_both_ways(compiled):
    model = Regression()
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        before = trainer.state_dict()
        trainer.step(BATCH)
        assert_equal_states(before, MODEL.state_dict())
        assert_equal_states(model.state_dict(), MODEL.state_dict())
        model.load_state_dict(trainer.state_dict())
        assert trainer.evaluate(BATCH)["loss"] == pytest.approx(model(**BATCH).item(), rel=1e-12)


def test_a_tied_weight_is_given_under_any_name_and_returned_under_all():
    model = Expression(lambda a: a.sum(), a=torch.arange(3.0))
    model.b = model.a
    with autopar.Trainer(compile_model(model, {}), {"b": model.b}) as trainer:
        assert_equal_states(trainer.state_dict(), model.state_dict())


def test_programs_and_executables_survive_their_files(tmp_path):
    autopar.from_torch(MODEL, BATCH).save(tmp_path / "model.mlir")
    (tmp_path / "strategy.txt").write_text('mesh: "dp=2" optimizer { type: "sgd" }')
    program = autopar.load_program(tmp_path / "model.mlir")
    compiled = autopar.compile(program, tmp_path / "strategy.txt")
    compiled.save(tmp_path / "model.exe")
    loaded = autopar.load_executable(tmp_path / "model.exe")
    assert loaded.report() == compiled.report()
    assert loaded.report()["world_size"] == 2
    assert bytes(autopar.compile(program, compiled.report()["strategy"])) == bytes(compiled)
    with autopar.Trainer(loaded, MODEL.state_dict()) as trainer:
        assert trainer.step(BATCH) == {"loss": LOSS}


def test_calls_from_several_threads_take_turns(compiled):
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        in_order = [trainer.step(BATCH)["loss"] for _ in range(12)]
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer, ThreadPoolExecutor(3) as pool:
        losses = list(pool.map(lambda _: trainer.step(BATCH)["loss"], range(12)))
    assert sorted(losses) == sorted(in_order)


def test_timings_describe_each_rank_in_the_last_step(compiled):
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        with pytest.raises(autopar.Error, match="run a step first"):
            trainer.timings()
        trainer.step(BATCH)
        timings = trainer.timings()
        trainer.evaluate(BATCH)
        assert trainer.timings() == timings
    assert set(timings) == {"wall_seconds", "ranks"}
    assert [set(rank) for rank in timings["ranks"]] == [{"seconds", "blocked_seconds"}] * 2
    for rank in timings["ranks"]:
        assert 0 <= rank["blocked_seconds"] <= rank["seconds"] <= timings["wall_seconds"]


def test_a_closed_trainer_refuses_every_call(compiled):
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        pass
    trainer.close()
    runs = (lambda: trainer.step(BATCH), lambda: trainer.evaluate(BATCH))
    for call in (*runs, trainer.state_dict, trainer.timings):
        with pytest.raises(autopar.Error, match="closed"):
            call()


def test_ranks_that_hold_one_shard_must_be_given_the_same_values():
    """Only the C API takes shards. On a mesh without a data axis, each is the full batch."""
    compiled = compile_model(MODEL, BATCH, mesh="tp=2")
    session = runtime_api.Session(
        [runtime_api.Executable(bytes(compiled), "model")],
        "threads",
        None,
        dlpack.NamedTensors(MODEL.state_dict(), "the weights"),
        None,
    )

    def evaluate(*batches):
        parts = [dlpack.NamedTensors(batch, "the shards") for batch in batches]
        shards = (dlpack.NamedTensor * 4)(*(item for part in parts for item in part.array))
        both = types.SimpleNamespace(array=shards, count=len(shards))
        return session.run(runtime_api.Request(False, both, True, -1, {}, None))

    assert evaluate(BATCH, BATCH) == {"loss": LOSS}
    with pytest.raises(autopar.Error, match=r"ranks 0 and 1 hold the same shard.*input 'y'"):
        evaluate(BATCH, BATCH | {"y": BATCH["y"] + 1})
