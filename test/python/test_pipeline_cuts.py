"""Where a pipeline is cut, by the user or by balance, and what is said when it cannot be."""

import pytest
import torch
from torch import nn

import autopar
import models
from stack import Block, Imported, per_stage, stack
from wired import WIDTH, assert_like_pytorch, wire

pytestmark = pytest.mark.filterwarnings("ignore:with one micro-batch")


def get_cuts(case, **strategy):
    return case.report(micro_batches=2, **strategy)["strategy"]["pipeline"]["cuts"]


@pytest.mark.parametrize(
    ("cuts", "linears"),
    [
        (["blocks.3"], [6, 2]),
        (["blocks.3", "blocks.1"], [2, 4, 2]),
        (["blocks.0.down", "blocks.2.down"], [1, 4, 3]),
        (["blocks.1.down.weight"], [3, 5]),
    ],
)
def test_the_stages_start_where_the_user_says(cuts, linears):
    case = stack(layers=4)
    strategy = {"mesh": f"pp={len(linears)}", "pipeline": {"cuts": cuts}, "micro_batches": 2}
    assert_like_pytorch(case, **strategy)
    sizes = [
        linear.weight.nbytes + linear.bias.nbytes
        for linear in case.model.modules()
        if isinstance(linear, nn.Linear)
    ]
    expected = [part.sum().item() for part in torch.tensor(sizes).split(linears)]
    assert per_stage(case.report(**strategy), "parameter_bytes") == expected


def test_a_tied_weights_name_cuts_at_its_own_module(gpt2):
    by_weight, by_module = (
        gpt2.report(mesh="pp=2", micro_batches=2, pipeline={"cuts": [cut]})
        for cut in ("lm_head.weight", "lm_head")
    )
    assert per_stage(by_weight, "flops") == per_stage(by_module, "flops")


def test_the_completed_strategy_has_the_cuts_and_gives_the_same_bytes():
    case = stack(layers=8)
    compiled = case.compile(mesh="pp=2", micro_batches=4, pipeline={"schedule": "Interleaved"})
    strategy = compiled.report()["strategy"]
    cuts = ["blocks.2", "blocks.4", "blocks.6"]
    assert strategy["pipeline"] == {"schedule": "interleaved", "chunks": 2, "cuts": cuts}
    assert bytes(autopar.compile(case.program, strategy)) == bytes(compiled)


def test_layers_need_not_divide_by_the_stages():
    report = stack(layers=8).report(mesh="pp=3", micro_batches=2)
    block = stack(layers=8).model.elements
    assert sorted(per_stage(report, "parameter_bytes")) == [2 * block, 3 * block, 3 * block]


@pytest.mark.parametrize(("blocks", "cut"), [(0.25, "blocks.2"), (2, "blocks.3"), (4, "head")])
def test_the_balance_counts_the_head(blocks, cut):
    """The head costs about as much as that many blocks."""

    def add_head(model):
        model.head = nn.Linear(WIDTH, int(4 * WIDTH * blocks))

    case = wire(lambda model, x, y: model.head(model.run(x)).square().mean(), add_head)
    assert get_cuts(case, mesh="pp=2") == [cut]


def test_the_balance_evens_out_the_stages_of_several_chunks():
    """Twelve blocks and a head that costs four: no stage needs more than six."""
    model = models.Expression(lambda x, blocks, head: head(blocks(x)).square().mean())
    model.blocks = nn.Sequential(*(Block(8, 0.0) for _ in range(12)))
    model.head = nn.Linear(8, 4 * 32)
    case = Imported(model, [{"x": torch.ones(16, 8)}])
    report = case.report(mesh="pp=3", micro_batches=8, pipeline={"schedule": "zb-v"})
    block = 3 * 2 * 16 * (2 * 8 * 16)
    assert max(per_stage(report, "flops")) <= 6 * block


CHOICES = "'transformer.h.0', 'transformer.h.1', 'transformer.h.2'"


@pytest.mark.parametrize(
    ("stages", "pipeline", "parts"),
    [
        (40, {}, ["40 stages are more than", "'transformer.h.1'", "'pipeline.cuts'"]),
        (20, {"schedule": "zb-v"}, ["20 stages of 2 chunks each", "'transformer.h.1'"]),
        (2, {"cuts": ["transformer.h1"]}, [CHOICES, "did you mean 'transformer.h.1'"]),
        (2, {"cuts": ["transformer.wte"]}, ["the first stage would be empty", CHOICES]),
        (3, {"cuts": ["transformer.h.1", "transformer.h.1.ln_1"]}, ["at the same place"]),
        (3, {"cuts": ["lm_head", "lm_head"]}, ["'lm_head' twice"]),
        (3, {"cuts": ["lm_head"]}, ["needs 2 names, not 1"]),
        (2, {"schedule": "1f1"}, ["'1f1'", "did you mean '1f1b'"]),
        (2, {"schedule": "zb-v", "chunks": 3}, ["'pipeline.chunks' of 2, not 3"]),
        (2, {"schedule": "interleaved", "chunks": 1}, ["'pipeline.chunks' of 2 or more"]),
    ],
)
def test_errors_say_what_is_possible(gpt2, stages, pipeline, parts):
    with pytest.raises(autopar.Error) as caught:
        gpt2.compile(mesh=f"pp={stages}", pipeline=pipeline)
    for part in parts:
        assert part in str(caught.value)


def test_one_micro_batch_warns():
    with pytest.warns(autopar.StrategyWarning, match="2 stages take turns.*set micro_batches"):
        stack().compile(mesh="pp=2")


@pytest.mark.filterwarnings("error::autopar.StrategyWarning")
def test_a_pipeline_that_can_overlap_gives_no_warning():
    assert stack().report(mesh="pp=2", micro_batches=2)["warnings"] == []
    assert autopar.compile(stack().program, {"mesh": "pp=2"}).report()["warnings"] == []
