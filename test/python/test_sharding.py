"""What each ZeRO stage keeps and sends."""

import itertools

import pytest
import torch

import autopar
from models import Expression
from stack import Imported, collectives, most, stack, traffic
from training import assert_equal_states, assert_same_training, train_in_pytorch

ADAM = {"type": "adam", "lr": 0.01}
LAYERS = 8


@pytest.fixture(scope="module")
def wide():
    """Its weights outweigh its activations, and four ranks split them evenly."""
    return stack(layers=LAYERS, width=64, batch_size=8, dtype=torch.float32)


@pytest.mark.parametrize("degree", [2, 4])
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_each_stage_shards_one_more_kind_of_state(wide, stage, degree):
    report = wide.report(mesh="dp=4", sharding={"stage": stage, "degree": degree}, optimizer=ADAM)
    full = 4 * wide.model.elements
    assert most(report, "optimizer_bytes") == 2 * full / degree
    assert most(report, "gradient_bytes") == full / (degree if stage >= 2 else 1)
    assert most(report, "parameter_bytes") == full / (degree if stage == 3 else 1)


@pytest.mark.parametrize(("stage", "scatters", "gathers"), [(1, 1, 1), (2, 2, 1), (3, 2, 4)])
def test_traffic_with_two_micro_batches(wide, stage, scatters, gathers):
    report = wide.report(mesh="dp=4", sharding={"stage": stage}, micro_batches=2)
    full = 4 * wide.model.elements
    assert traffic(report, kind="reduce_scatter") == scatters * full
    # The backward pass needs no bias, nor the first weight.
    assert 0.9 * gathers * full < traffic(report, kind="all_gather") <= gathers * full
    assert traffic(report, kind="all_reduce") == 4


def test_the_sharding_axis_wins_over_dp(wide):
    report = wide.report(mesh="dp=2,sharding=4", sharding={"stage": 2})
    assert {tuple(c["axes"]) for c in collectives(report, kind="all_gather")} == {("sharding",)}
    assert traffic(report, kind="all_reduce", axes=["dp"]) == 4 * wide.model.elements / 4


def test_stage_3_frees_the_weights_that_it_gathers(wide):
    block = 4 * wide.model.elements / LAYERS
    reports = [wide.report(mesh="dp=4", sharding={"stage": 3, "prefetch": n}) for n in range(3)]
    peaks = [most(report, "peak_bytes") for report in reports]
    for nearer, further in itertools.pairwise(peaks):
        assert 0 < further - nearer <= 1.1 * block

    # A further block adds its shards and activations, but no gathered copy.
    shallow = stack(layers=LAYERS // 2, width=64, batch_size=8, dtype=torch.float32)
    half = most(shallow.report(mesh="dp=4", sharding={"stage": 3}), "peak_bytes")
    assert (peaks[1] - half) / (LAYERS // 2) < 0.6 * block


def test_stage_3_serves_inference():
    small = stack()
    compiled = autopar.compile(small.program, {"mesh": "dp=3", "sharding": {"stage": 3}})
    assert most(compiled.report(), "parameter_bytes") == 8 * small.model.elements / 3
    with autopar.Trainer(compiled, small.model.state_dict()) as trainer:
        loss = trainer.evaluate(small.batches[0])["loss"]
    assert loss == pytest.approx(small.model(**small.batches[0]).item(), rel=1e-12)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_tied_weights_add_their_gradients_and_count_once(stage):
    model = Expression(lambda a, b, x: (x * a).sum() + 2 * (x * b).sum(), a=torch.zeros(4))
    model.b = model.a
    optimizer = {"type": "sgd", "lr": 1.0, "clip_norm": 100.0}
    tied = Imported(model, [{"x": torch.full((2, 4), 0.5)}])
    history = tied.train(mesh="dp=2", sharding={"stage": stage}, optimizer=optimizer)
    assert history.outputs[0]["grad_norm"] == pytest.approx(6)
    assert history.state["a"].tolist() == history.state["b"].tolist() == [-3] * 4


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_parameters_smaller_than_the_group(stage):
    model = Expression(
        lambda x, scalar, pair: (x * scalar * pair).sin().mean(),
        scalar=torch.tensor(0.7),
        pair=torch.tensor([0.3, -1.1]),
    ).double()
    batches = [{"x": torch.linspace(0, 1, 6, dtype=torch.float64).view(3, 2)}] * 3
    history = Imported(model, batches).train(mesh="dp=4", sharding={"stage": stage}, optimizer=ADAM)
    assert_same_training(model, history, train_in_pytorch(model, batches, ADAM))


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_no_buffer_is_reused_in_flight(stage, monkeypatch):
    strategy = {
        "mesh": "dp=4",
        "sharding": {"stage": stage, "degree": 2},
        "micro_batches": 2,
        "recompute": {"modules": ["blocks.*"]},
        "communication": {"bucket_bytes": 1, "last_bucket_bytes": 1},
    }
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    overlapped = stack().train(**strategy)
    monkeypatch.setenv("AUTOPAR_EAGER_WAIT", "1")
    assert_equal_states(overlapped.state, stack().train(**strategy).state)
