"""Mistakes that users of other parallel trainers have reported, each with its right answer."""

import math

import pytest
import torch
import torch.nn.functional as F

import models
from models import Expression
from stack import SCHEDULES, Imported, calls, per_stage
from training import (
    assert_same_training,
    assert_trains_like_pytorch,
    compile_model,
    evaluate,
    train,
    train_in_pytorch,
)

UNIT_STEP = {"type": "sgd", "lr": 1.0}


@pytest.mark.parametrize(
    "strategy",
    [{"mesh": mesh} for mesh in ("dp=2", "dp=3", "sep=2")]
    + [{"micro_batches": count} for count in (2, 3, 4)],
    ids=str,
)
def test_the_loss_is_not_a_mean_of_means(strategy):
    """The samples' token losses are [4], [0, 0, 0] and none at all."""
    logits = torch.tensor([[0.0, math.log(math.expm1(4))], [0.0, -100.0], [0.0, 0.0]])
    batch = {
        "logits": logits[:, None].repeat(1, 3, 1),
        "labels": torch.tensor([[0, -100, -100], [0, 0, 0], [-100, -100, -100]]),
    }
    model = Expression(
        lambda logits, labels, w: F.cross_entropy(logits.mT * w, labels), w=torch.ones(())
    )
    history = train(model, [batch], **strategy)
    assert history.outputs[0]["loss"] == pytest.approx(1)
    assert_same_training(model, history, train_in_pytorch(model, [batch]))


def test_the_clip_norm_counts_a_replicated_gradient_once():
    model = Expression(
        lambda split, replicated: split @ torch.tensor([3.0, 4.0]) + 12 * replicated.sum(),
        split=torch.zeros(2),
        replicated=torch.zeros(1),
    )
    optimizer = {**UNIT_STEP, "clip_norm": 1.3}
    history = train(model, [{}], mesh="dp=2,tp=2", layouts={"split": "tp"}, optimizer=optimizer)
    assert history.outputs[0]["grad_norm"] == pytest.approx(13)
    assert history.state["replicated"].item() == pytest.approx(-1.2)


def test_the_clip_norm_counts_each_stage_once():
    model = Expression(
        lambda x, split, replicated: (((x @ split)[:, None] + 6) @ replicated).sum(),
        split=torch.zeros(2),
        replicated=torch.ones(1),
    )
    case = Imported(model, [{"x": torch.tensor([[1.5, 2.0]] * 2)}])
    strategy = {
        "mesh": "pp=2,tp=2",
        "layouts": {"split": "tp"},
        "pipeline": {"cuts": ["replicated"]},
        "micro_batches": 2,
        "optimizer": {**UNIT_STEP, "clip_norm": 1.3},
    }
    assert per_stage(case.report(**strategy), "parameter_bytes") == [4, 4]
    history = case.train(**strategy)
    assert history.outputs[0]["grad_norm"] == pytest.approx(13)
    assert history.state["split"].tolist() == pytest.approx([-0.3, -0.4])
    assert history.state["replicated"].item() == pytest.approx(1 - 1.2)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_an_embedding_reused_as_the_head_stays_tied_across_stages(stage):
    """The weight's gradient is 2 as the embedding and 2 as the head."""
    model = Expression(lambda ids, embedding, head: head(embedding(ids)).sum() / 2)
    model.embedding, model.head = torch.nn.Embedding(2, 2), torch.nn.Linear(2, 2, bias=False)
    model.head.weight = model.embedding.weight = torch.nn.Parameter(torch.ones(2, 2))
    history = train(
        model,
        [{"ids": torch.tensor([0, 1, 0, 1])}],
        mesh="pp=2,dp=2",
        pipeline={"cuts": ["head"]},
        micro_batches=2,
        sharding={"stage": stage},
        optimizer={**UNIT_STEP, "clip_norm": 100.0},
    )
    assert history.outputs[0]["grad_norm"] == pytest.approx(8)
    for name in ("embedding.weight", "head.weight"):
        assert history.state[name].tolist() == [[1 - 4] * 2] * 2


def test_tied_weights_add_their_gradients_and_count_once():
    model = Expression(lambda a, b: (a + 2 * b).sum(), a=torch.zeros(4))
    model.b = model.a
    optimizer = {**UNIT_STEP, "clip_norm": 100.0}
    history = train(model, [{}], mesh="tp=2", layouts={"b": "tp"}, optimizer=optimizer)
    assert history.outputs[0]["grad_norm"] == pytest.approx(6)
    assert history.state["a"].tolist() == history.state["b"].tolist() == [-3] * 4


def test_a_norm_over_a_split_sequence_reduces_its_gradients():
    model = Expression(lambda x, bias: F.layer_norm(x, [8], None, bias).sum(), bias=torch.zeros(8))
    batch = {"x": torch.arange(32.0).reshape(1, 4, 8)}
    history = train(model, [batch], mesh="s=2", layouts={"x": "_,s,_"}, optimizer=UNIT_STEP)
    assert history.state["bias"].tolist() == [-4] * 8


def test_sequence_parallelism_reduces_the_gradients_of_a_norm():
    model = Expression(
        lambda x, up, down, bias: F.layer_norm(x @ up @ down, [8], None, bias).sum(),
        up=torch.eye(8),
        down=torch.eye(8),
        bias=torch.zeros(8),
    )
    case = Imported(model, [{"x": torch.arange(32.0).reshape(1, 4, 8)}])
    layouts = {"up": "_,tp", "down": "tp,_"}
    strategy = {"mesh": "tp=2", "layouts": layouts, "sequence_parallel": True}
    assert calls(case.report(**strategy), kind="reduce_scatter", phase="forward") == 1
    assert case.train(optimizer=UNIT_STEP, **strategy).state["bias"].tolist() == [-4] * 8


def test_a_constant_is_added_to_a_partial_sum_once():
    model = Expression(lambda x: x.sum() + 10)
    assert evaluate(model, {"x": torch.arange(10.0)}, mesh="dp=2") == {"loss": 55}


def test_a_mean_over_uneven_shards():
    model = Expression(lambda x: x.mean())
    assert evaluate(model, {"x": torch.arange(12.0).reshape(3, 4)}, mesh="dp=2") == {"loss": 5.5}


def test_the_vocabulary_is_not_padded():
    model = Expression(lambda w, labels: F.cross_entropy(w, labels), w=torch.zeros(1, 50257))
    outputs = evaluate(model, {"labels": torch.tensor([50256])}, mesh="tp=2", layouts={"w": "_,tp"})
    assert outputs["loss"] == pytest.approx(10.824905, abs=1e-5)


def test_a_reshape_across_shards_keeps_the_order():
    model = Expression(lambda w: w.view(16, 6), w=torch.arange(96.0).reshape(12, 8))
    outputs = evaluate(model, {}, mesh="x=2", layouts={"w": "_,x"})
    assert outputs["output"].flatten().tolist() == list(range(96))


def test_a_fused_qkv_weight_is_split_by_heads_and_saved_in_order():
    def attention(x, qkv, projection):
        heads = (part.unflatten(-1, (4, 2)).transpose(1, 2) for part in (x @ qkv).split(8, -1))
        merged = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return (merged @ projection).square().mean()

    torch.manual_seed(0)
    model = Expression(attention, qkv=torch.randn(8, 24), projection=torch.randn(8, 8)).double()
    batch = {"x": torch.randn(2, 3, 8, dtype=torch.float64)}
    strategy = {"mesh": "tp=2", "layouts": {"qkv": "_,tp", "projection": "tp,_"}}
    assert_trains_like_pytorch(model, [batch], **strategy)
    (ranks,) = compile_model(model, batch, **strategy).report()["programs"]
    assert {collective["kind"] for collective in ranks["collectives"]} == {"all_reduce"}


def test_a_scan_runs_across_shards():
    outputs = evaluate(Expression(lambda x: x.cumsum(0)), {"x": torch.ones(8)}, mesh="dp=2")
    assert outputs["output"].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


def test_a_running_mean_sees_the_full_batch_once():
    model = Expression(lambda norm, x: norm(x).sum())
    model.norm = torch.nn.BatchNorm1d(1, momentum=0.1)
    state = train(model, [{"x": torch.tensor([[0.0], [0.0], [2.0], [2.0]])}], mesh="dp=2").state
    assert state["norm.running_mean"].item() == pytest.approx(0.1)
    assert state["norm.num_batches_tracked"].item() == 1


def test_bf16_sums_accumulate_in_f32():
    model = Expression(lambda w, x: (w * x).sum(), w=torch.zeros(1, dtype=torch.bfloat16))
    batch = {"x": torch.ones(512, dtype=torch.bfloat16)}
    assert train(model, [batch], optimizer=UNIT_STEP).state["w"].item() == -512


def test_a_parameter_without_a_gradient_does_not_decay():
    model = Expression(
        lambda used, detached, frozen: (used * detached.detach() * frozen).sum(),
        **{name: torch.ones(3) for name in ("used", "unused", "detached", "frozen")},
    )
    model.frozen.requires_grad_(False)
    optimizer = {"type": "adamw", "lr": 0.1, "weight_decay": 0.5}
    state = train(model, [{}], mesh="dp=2", optimizer=optimizer).state
    assert {name for name, tensor in state.items() if (tensor != 1).any()} == {"used"}


@pytest.mark.parametrize(
    "strategy",
    [{"mesh": "tp=2", "layouts": {"w": "tp"}}]
    + [{"mesh": "dp=2", "sharding": {"stage": stage}} for stage in (1, 2, 3)],
)
def test_lamb_takes_the_norm_of_the_unsharded_tensor(strategy):
    """Adam's first step is [1, 0], so w moves by lr times its norm."""
    model = Expression(lambda w, x: (w * x).sum(), w=torch.tensor([3.0, 4.0]))
    batch = {"x": torch.tensor([[1.0, 0.0], [1.0, 0.0]])}
    state = train(model, [batch], optimizer={"type": "lamb", "lr": 0.1}, **strategy).state
    assert state["w"].tolist() == pytest.approx([3 - 0.1 * 5, 4])


@pytest.fixture(scope="module")
def chain():
    """The smallest model with eight chunks, and a batch size that allows nine micro-batches."""
    torch.manual_seed(0)
    model = Expression(lambda x, layers: layers(x).square().mean())
    model.layers = torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(8)))
    for layer in model.layers:
        torch.nn.init.orthogonal_(layer.weight)
    return Imported(model.double(), [{"x": torch.randn(9, 2, dtype=torch.float64)}] * 2)


@pytest.mark.filterwarnings("ignore:with one micro-batch")
@pytest.mark.parametrize("stages", [2, 3, 4])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_schedule_finishes_when_sends_block(chain, schedule, stages, monkeypatch):
    monkeypatch.setenv("AUTOPAR_EAGER_WAIT", "1")
    expected = train_in_pytorch(chain.model, chain.batches)
    for count in range(1, 10):
        pipeline = {"schedule": schedule}
        history = chain.train(mesh=f"pp={stages}", pipeline=pipeline, micro_batches=count)
        assert_same_training(chain.model, history, expected)


def test_compiling_twice_gives_the_same_bytes():
    strategy = {"mesh": "dp=2,tp=2", "layouts": models.MEGATRON["gpt2"]}
    model, batch = models.gpt2(dropout=0.1, layers=1), models.token_batches()[0]
    first, second = (compile_model(model, batch, **strategy) for _ in range(2))
    assert bytes(first) == bytes(second)
