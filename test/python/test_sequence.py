"""Sequence parallelism over `tp`, and context parallelism over `sep`."""

import functools
import re

import pytest
import torch
import torch.nn.functional as F

import autopar
import models
from models import Expression
from stack import Imported, calls, collectives, most, traffic
from training import SGD, assert_same_training

CLIPPED = {**SGD, "momentum": 0.9, "clip_norm": 0.5}
BATCH_SIZE, WIDTH = 5, 24
GATHER = {"context_parallel": "gather"}
BLOCKS = {"gpt2": "transformer.h", "llama": "model.layers"}


@functools.cache
def imported(name, length=12, masked=False, **settings):
    batches = models.token_batches(masked, steps=2, length=length)
    return Imported(getattr(models, name)(**settings), batches)


def prime(name):
    """A model whose sequence length is the prime 11, with a padding mask."""
    attention = "eager" if name == "gpt2" else "sdpa"
    return imported(name, 11, masked=True, attention=attention, layers=1)


def split(name, mesh="tp=2"):
    return {"mesh": mesh, "layouts": models.MEGATRON[name], "sequence_parallel": True}


@functools.cache
def report_split(name):
    return imported(name).report(**split(name))


@functools.cache
def report_context(name, ranks):
    return imported(name).report(mesh=f"sep={ranks}", **(GATHER if ranks > 1 else {}))


def assert_like_pytorch(case, **strategy):
    case.assert_trains_like_pytorch(CLIPPED, **strategy)


def in_block(report, name, number, **wanted):
    prefix = f"{BLOCKS[name]}.{number}"
    return [c for c in collectives(report, **wanted) if c["module"].startswith(prefix)]


@pytest.mark.parametrize(
    ("name", "mesh", "options"),
    [
        ("gpt2", "tp=2", {"recompute": {"modules": ["transformer.h.*"]}}),
        ("gpt2", "sep=2,tp=2", {}),
        ("llama", "tp=3", {}),
        ("llama", "dp=2,tp=2", {"sharding": {"stage": 3}}),
        ("llama", "pp=2,tp=2", {"micro_batches": 5}),
    ],
)
def test_sequence_parallelism_on_a_length_that_no_mesh_divides(name, mesh, options):
    assert_like_pytorch(prime(name), **split(name, mesh), **options)


def test_dropout_draws_the_serial_masks():
    case = imported("gpt2", dropout=0.2, layers=1)
    history = case.train(**split("gpt2", "sep=2,tp=2"), recompute={"modules": ["transformer.h.*"]})
    assert_same_training(case.model, history, case.train())


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_needs_no_more_collectives_than_megatrons(name):
    activation, report = BATCH_SIZE * 12 * WIDTH * 4, report_split(name)
    for phase, gathers in [("forward", 2), ("backward", 4)]:
        found = in_block(report, name, 1, phase=phase)
        kinds = sorted(c["kind"] for c in found for _ in range(c["count"]))
        assert kinds == ["all_gather"] * gathers + ["reduce_scatter"] * 2
        assert {c["bytes"] for c in found} == {activation}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_forward_pass_all_reduces_only_for_the_loss(name):
    found = collectives(report_split(name), kind="all_reduce", phase="forward")
    assert 0 < len(found) <= 3
    assert max(c["bytes"] for c in found) == BATCH_SIZE * 12 * 4


@pytest.mark.parametrize("name", BLOCKS)
def test_the_gradients_of_norms_share_one_all_reduce(name):
    """The gradients of the biases that are added after a reduce-scatter share it too."""
    (bucket,) = collectives(report_split(name), kind="all_reduce", phase="backward")
    parameters = imported(name).model.named_parameters()
    replicated = [p for key, p in parameters if re.search(r"ln_|norm|c_proj\.bias", key)]
    assert (bucket["count"], bucket["bytes"]) == (1, sum(p.nbytes for p in replicated))


@pytest.mark.parametrize("name", BLOCKS)
def test_sequence_parallelism_divides_all_activations(name):
    serial = most(report_context(name, 1), "activation_bytes")
    without = imported(name).report(**split(name) | {"sequence_parallel": False})
    assert most(report_split(name), "activation_bytes") < 0.53 * serial
    assert most(without, "activation_bytes") > 0.6 * serial


def test_sequence_parallelism_warns_if_there_is_no_sequence():
    model = Expression(lambda x, w: (x[:, None] * w).square().mean(), w=torch.ones(4))
    with pytest.warns(autopar.StrategyWarning, match="sequence_parallel has no effect: no activ"):
        Imported(model, [{"x": torch.ones(3)}]).compile(
            mesh="tp=2", layouts={"w": "tp"}, sequence_parallel=True
        )


@pytest.mark.parametrize(
    ("case", "strategy"),
    [
        (lambda: imported("gpt2"), {"mesh": "sep=3"}),
        (lambda: prime("gpt2"), {"mesh": "sep=2"}),
        (lambda: imported("llama"), {"mesh": "sep=2,pp=2", "micro_batches": 5}),
        (lambda: prime("llama"), {"mesh": "sep=3"}),
        (lambda: imported("mistral", masked=True, layers=1), {"mesh": "dp=2,cp=2"}),
        (lambda: imported("mistral", masked=True, layers=1), {"mesh": "sep=5"}),
    ],
    ids=["causal", "eager_prime", "rotary", "padding_prime", "window", "window_uneven"],
)
def test_context_parallelism(case, strategy):
    assert_like_pytorch(case(), **strategy, **GATHER)


def attend(x, w, **options):
    query, key, value = (x @ w)[:, None].chunk(3, -1)
    return F.scaled_dot_product_attention(query, key, value, **options)[:, 0]


@functools.cache
def small(function, length):
    torch.manual_seed(0)
    model = Expression(function, w=torch.randn(3, 9) / 2).double()
    batches = [
        {"x": torch.randn(2, length, 3).double(), "labels": torch.randint(3, (2, length))}
        for _ in range(2)
    ]
    return Imported(model, batches)


def shifted_logits(x, labels, w):
    logits = attend(x, w, is_causal=True)
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def rolled_labels(x, labels, w):
    return F.cross_entropy(attend(x, w, is_causal=True).mT, labels.roll(-1, 1))


def last_position(x, labels, w):
    return F.cross_entropy(attend(x, w, is_causal=True)[:, -1], labels[:, 0])


def both_ways(x, labels, w):
    return F.cross_entropy(attend(x, w).mT, labels)


def shifted_inputs(x, labels, w):
    return F.cross_entropy(attend(x[:, :-1], w, is_causal=True).mT, labels[:, 1:])


@pytest.mark.parametrize(
    "function", [shifted_logits, shifted_inputs, rolled_labels, last_position, both_ways]
)
@pytest.mark.parametrize("ranks", [2, 3, 9])
def test_work_along_eight_positions(function, ranks):
    assert_like_pytorch(small(function, 8), mesh=f"sep={ranks}")


def test_a_sequence_is_split_again_after_a_slice_of_the_inputs():
    case = small(shifted_inputs, 9)
    assert most(case.report(mesh="sep=4"), "flops") == most(case.report(), "flops") / 4


@pytest.mark.parametrize("name", BLOCKS)
def test_gathered_keys_and_values_are_not_kept(name):
    serial, report = report_context(name, 1), report_context(name, 4)
    assert most(report, "activation_bytes") < 1.15 * most(serial, "activation_bytes") / 4
    assert most(report, "flops") == most(serial, "flops") / 4
    kinds = sorted(c["kind"] for c in in_block(report, name, 1, phase="backward"))
    assert kinds == ["all_gather"] * 2 + ["reduce_scatter"] * 2


def test_grouped_keys_travel_before_they_are_repeated():
    two_of_six_heads = BATCH_SIZE * 12 * WIDTH * 4 / 3
    found = in_block(report_context("llama", 4), "llama", 1)
    assert [c["bytes"] for c in found] == [two_of_six_heads] * 6


def test_every_gradient_is_summed_over_the_sequence_in_one_bucket():
    report = report_context("llama", 4)
    assert calls(report, kind="all_reduce", phase="backward") == 1
    assert traffic(report, kind="all_reduce", phase="backward") == most(report, "gradient_bytes")


@pytest.mark.parametrize(
    ("function", "length", "ranks", "layout"),
    [
        (rolled_labels, 8, 2, "4 x 2:sep"),
        (rolled_labels, 12, 4, "3 x 4:sep"),
        (both_ways, 8, 2, "8:sep"),
    ],
)
def test_under_a_causal_mask_the_positions_are_striped(function, length, ranks, layout):
    """Striping gives every rank early queries, which see few keys, and late ones."""
    report = small(function, length).report(mesh=f"sep={ranks}", **GATHER)
    gathers = collectives(report, kind="all_gather", phase="backward")
    assert len(gathers) == 2
    assert all(f", {layout}," in gather["reason"] for gather in gathers)
