"""A pipeline's traffic, idle time and memory, as the report gives them."""

import functools

import pytest
import torch
from torch import nn

import autopar
import models
from stack import SCHEDULES, Block, Imported, calls, collectives, per_stage, stack, traffic
from test_communication import MOMENTUM
from wired import (
    CLIPPED,
    WIDTH,
    a_block_each,
    distant_uses,
    masks_and_indices,
    penalty,
    plain,
    wire,
)

pytestmark = pytest.mark.filterwarnings("ignore:with one micro-batch")


@pytest.mark.parametrize("schedule", ["1f1b", "interleaved", "zb-v"])
def test_recomputation_moves_nothing_to_another_stage(gpt2, schedule):
    def placed(**options):
        strategy = {"mesh": "pp=2", "micro_batches": 2, "optimizer": MOMENTUM, **options}
        report = autopar.compile(gpt2.program, strategy).report()
        return report["strategy"]["pipeline"], [
            (each["parameter_bytes"], sum(c["bytes"] * c["count"] for c in each["collectives"]))
            for each in report["programs"]
        ]

    pipeline, plain = placed(pipeline={"schedule": schedule})
    assert placed(pipeline=pipeline, recompute={"modules": ["transformer.h.*"]})[1] == plain


def test_a_value_goes_straight_to_the_stage_that_needs_it():
    report = wire(masks_and_indices).report(**a_block_each(micro_batches=5))
    wanted = {"kind": "recv", "phase": "forward", "count": 5}
    sizes = [sorted(c["bytes"] for c in collectives(report, stage=n, **wanted)) for n in (1, 2, 3)]
    row, mask, index = 8 * WIDTH, WIDTH, 8
    assert sizes == [[row], [row], [mask, index, row]]


def test_a_weight_on_distant_stages_is_reduced_between_those_alone():
    report = wire(distant_uses).report(**a_block_each())
    sums = [traffic(report, stage=stage, kind="all_reduce") for stage in range(4)]
    assert sums == [8 * WIDTH**2, 0, 8 * WIDTH**2, 0]


@pytest.mark.parametrize("stage", [0, 1, 2, 3], ids="zero{}".format)
def test_tied_weights_are_reduced_once_per_step(gpt2, stage):
    sharding = {"sharding": {"stage": stage}} if stage else {}
    report = gpt2.report(mesh="pp=3,dp=2", micro_batches=2, **sharding)
    tied = gpt2.model.lm_head.weight.nbytes
    for end in (0, 2):
        (total,) = collectives(report, stage=end, kind="all_reduce", axes=["pp"])
        assert (total["count"], total["bytes"]) == (1, tied / 2 if stage else tied)
    assert collectives(report, stage=1, kind="all_reduce", axes=["pp"]) == []


def test_tied_weights_on_one_stage_need_no_reduction(gpt2):
    report = gpt2.report(mesh="pp=2", micro_batches=2, pipeline={"schedule": "zb-v"})
    assert calls(report, kind="all_reduce") == 0
    assert sum(per_stage(report, "parameter_bytes")) == sum(
        parameter.nbytes for parameter in gpt2.model.parameters()
    )


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_each_micro_batch_crosses_each_cut_once_each_way(schedule):
    case, count = stack(layers=8, width=16, batch_size=64), 8
    report = case.report(mesh="pp=4", pipeline={"schedule": schedule}, micro_batches=count)
    # The two chunks at the tip of the V are on one stage.
    cuts = {"interleaved": 7, "zb-v": 6}.get(schedule, 3)
    micro_batch_bytes = case.batches[0]["x"].nbytes / count
    for kind in ("send", "recv"):
        for phase in ("forward", "backward"):
            wanted = {"kind": kind, "phase": phase, "bytes": micro_batch_bytes, "axes": ["pp"]}
            assert sum(calls(report, stage=n, **wanted) for n in range(4)) == cuts * count
    assert [(p["stage"], p["ranks"]) for p in report["programs"]] == [(n, [n]) for n in range(4)]
    assert sum(per_stage(report, "flops")) == per_stage(case.report(), "flops")[0]


def test_nothing_else_travels_but_the_loss():
    case = stack(layers=8, width=16, batch_size=64)
    report = case.report(mesh="pp=2", micro_batches=8)
    assert traffic(report) == 2 * case.batches[0]["x"].nbytes + 8


def test_a_constant_gradient_does_not_copy_the_last_stages_weight():
    model = models.Expression(lambda x, u, v: (x @ u @ v).sum(), u=torch.eye(4), v=torch.eye(4))
    case = Imported(model, [{"x": torch.ones(4, 4)}])
    report = case.report(mesh="pp=2", micro_batches=2, optimizer=CLIPPED)
    assert per_stage(report, "parameter_bytes") == [model.u.nbytes, model.v.nbytes]


@functools.cache
def equal_stages(count):
    """Four equal stages, and four samples in each micro-batch. The first block gets its input's
    gradient too, so that forward, input gradient and weight gradient take equal time everywhere."""

    model = models.Expression(
        lambda x, y, scale, blocks: (blocks(x * scale) - y).square().mean(), scale=torch.ones(16)
    )
    model.blocks = nn.Sequential(*(Block(16, 0.0) for _ in range(8)))
    return Imported(model, [{name: torch.ones(4 * count, 16) for name in "xy"}])


@functools.cache
def report_equal_stages(schedule, count):
    pipeline = {"schedule": schedule}
    return equal_stages(count).report(mesh="pp=4", pipeline=pipeline, micro_batches=count)


@pytest.mark.parametrize(
    ("schedule", "idle"), [("gpipe", 9), ("1f1b", 9), ("interleaved", 4.5), ("zb-h1", 3)]
)
def test_the_bubble_of_equal_stages(schedule, idle):
    """`idle` is in units of a stage's forward pass, and a micro-batch takes three."""
    bubble = report_equal_stages(schedule, 8)["bubble_fraction"]
    assert bubble == pytest.approx(idle / (idle + 3 * 8))


def test_zb_v_idles_only_until_the_first_micro_batch_arrives():
    assert report_equal_stages("zb-v", 8)["bubble_fraction"] <= 1.5 / (1.5 + 3 * 8) + 1e-12


@pytest.mark.parametrize(
    ("schedule", "count", "held"),
    [
        ("gpipe", 8, [8, 8]),
        ("1f1b", 2, [2, 2]),
        ("1f1b", 8, [3, 2]),
        ("1f1b", 32, [3, 2]),
        ("interleaved", 8, [4.5, 3.5]),
        ("zb-h1", 8, [4, 4]),
        ("zb-v", 8, [4, 4]),
    ],
)
def test_activations_follow_the_schedule(schedule, count, held):
    """It checks the two inner stages, whose chunks are all alike."""
    one = per_stage(report_equal_stages("gpipe", 8), "activation_bytes")[1] / 8
    actual = per_stage(report_equal_stages(schedule, count), "activation_bytes")
    assert actual[1:3] == [micro_batches * one for micro_batches in held]


def test_peak_memory_follows_the_schedule():
    gpipe, few, many = (
        report_equal_stages(*key) for key in [("gpipe", 8), ("1f1b", 8), ("1f1b", 32)]
    )
    saved = per_stage(gpipe, "activation_bytes")[2] - per_stage(few, "activation_bytes")[2]
    assert per_stage(gpipe, "peak_bytes")[2] - per_stage(few, "peak_bytes")[2] >= 0.9 * saved
    more_inputs = 2 * (32 - 8) * 4 * 16 * 4
    for before, after in zip(*(per_stage(r, "peak_bytes") for r in (few, many)), strict=True):
        assert after - before <= more_inputs


def drop_extra(model):
    del model.extra


@pytest.mark.parametrize("function", [plain, penalty])
@pytest.mark.parametrize(("options", "copies"), [({}, 2), ({"gradient_merge": {"k_steps": 2}}, 3)])
def test_a_stage_holds_the_state_of_its_own_layers(function, options, copies):
    case = wire(function, drop_extra)
    report = case.report(optimizer=CLIPPED, **a_block_each(), **options)
    block = sum(parameter.nbytes for parameter in case.model.blocks[0].parameters())
    assert per_stage(report, "parameter_bytes") == [block] * 4
    assert per_stage(report, "gradient_bytes") == [block] * 4
    assert per_stage(report, "optimizer_bytes") == [copies * block] * 4
