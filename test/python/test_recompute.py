"""Recomputation changes memory and FLOPs, and nothing else."""

import re

import pytest
import torch

import autopar
from models import gpt2, llama, token_batches
from stack import Imported, most, stack
from training import SGD, assert_same_training, assert_trains_like_pytorch, compile_model

LAYERS, WIDTH, BATCH_SIZE = 6, 8, 512
# These are the FLOPs of a block's first matmul. The second's result is never needed again.
UP_FLOPS = 2 * BATCH_SIZE * WIDTH * 2 * WIDTH


@pytest.fixture(scope="module")
def deep():
    return stack(layers=LAYERS, width=WIDTH, batch_size=BATCH_SIZE)


@pytest.fixture(scope="module")
def plain(deep):
    return deep.report()


@pytest.mark.parametrize(
    "strategy",
    [
        {"recompute": {"modules": ["blocks.*"]}},
        {"recompute": {"modules": ["blocks.*.dropout"]}, "mesh": "dp=3"},
        {"recompute": {"checkpoints": ["blocks.*.up"]}, "mesh": "dp=2", "micro_batches": 3},
    ],
)
def test_dropout_draws_the_same_mask_again(strategy):
    noisy = stack(dropout=0.5)
    assert_same_training(noisy.model, noisy.train(**strategy), noisy.train())


def test_state_is_updated_once():
    class Normed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.block = torch.nn.Sequential(torch.nn.BatchNorm1d(1, momentum=0.1), torch.nn.Tanh())

        def forward(self, x):
            return self.block(x).sum()

    normed = Imported(Normed(), [{"x": torch.tensor([[0.0], [0.0], [2.0], [2.0]])}])
    state = normed.train(mesh="dp=2", recompute={"modules": ["block"]}).state
    assert state["block.0.running_mean"].item() == pytest.approx(0.1)
    assert state["block.0.num_batches_tracked"].item() == 1


@pytest.mark.parametrize(
    ("recompute", "matmuls"),
    [
        ({"modules": ["blocks.*"]}, LAYERS),
        ({"modules": ["blocks.[02]", "blocks.2.up"]}, 2),
        ({"checkpoints": ["blocks.*"]}, LAYERS),
        # Three blocks repeat their first matmul, and two of them also their second.
        ({"checkpoints": ["blocks.2"]}, 5),
    ],
)
def test_only_the_matmuls_that_the_gradients_need_run_again(deep, plain, recompute, matmuls):
    report = deep.report(recompute=recompute)
    assert most(report, "flops") - most(plain, "flops") == matmuls * UP_FLOPS
    assert most(report, "activation_bytes") < most(plain, "activation_bytes")


def test_blocks_keep_only_their_inputs(deep, plain):
    report = deep.report(recompute={"modules": ["blocks.*"]})
    assert most(report, "activation_bytes") <= (LAYERS + 2) * BATCH_SIZE * WIDTH * 8
    assert most(report, "peak_bytes") < 0.75 * most(plain, "peak_bytes")


def test_a_module_with_nothing_inside_warns(deep):
    with pytest.warns(autopar.StrategyWarning, match="recompute has no effect"):
        deep.compile(recompute={"modules": ["blocks.*.down"]})


def test_auto_meets_each_limit_and_pays_less_for_a_larger_one(deep, plain):
    by_hand = deep.report(recompute={"modules": ["blocks.*"]})
    low, high = most(by_hand, "peak_bytes"), most(plain, "peak_bytes")
    flops = []
    for limit in (low, (low + high) // 2, high - 1, high):
        compiled = deep.compile(recompute={"auto": True, "memory_limit": limit})
        report = compiled.report()
        assert most(report, "peak_bytes") <= limit
        assert bytes(autopar.compile(deep.program, report["strategy"])) == bytes(compiled)
        flops.append(most(report, "flops"))
    assert flops == sorted(flops, reverse=True)
    assert most(by_hand, "flops") >= flops[0] > flops[2]
    assert flops[-1] == most(plain, "flops")


def test_auto_names_the_least_limit_that_it_can_meet(deep):
    with pytest.raises(autopar.Error, match="1000 bytes is too little memory") as caught:
        deep.compile(recompute={"auto": True, "memory_limit": 1000})
    least = int(re.search(r"a rank needs (\d+)", str(caught.value))[1])
    assert most(deep.report(recompute={"auto": True, "memory_limit": least}), "peak_bytes") <= least


def test_auto_composes_with_sharding_and_micro_batches(deep):
    strategy = {"mesh": "dp=2", "sharding": {"stage": 3}, "micro_batches": 2}
    limit = int(0.9 * most(deep.report(**strategy), "peak_bytes"))
    strategy["recompute"] = {"auto": True, "memory_limit": limit}
    assert most(deep.report(**strategy), "peak_bytes") <= limit
    assert_same_training(deep.model, deep.train(**strategy), deep.train())


def test_auto_takes_the_parts_of_a_block_where_they_cost_less():
    ids = torch.ones(32, 9, dtype=torch.long)
    program = autopar.from_torch(gpt2(), {"input_ids": ids, "labels": ids.clone()})

    def report(**recompute):
        return autopar.compile(program, {"optimizer": SGD, "recompute": recompute}).report()

    full, parts = report(modules=["transformer.h.0"]), report(modules=["transformer.h.0.*"])
    assert most(parts, "flops") < most(full, "flops")
    chosen = report(auto=True, memory_limit=most(parts, "peak_bytes"))
    assert most(chosen, "flops") <= most(parts, "flops")


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_models_own_checkpoints_are_regions(reentrant):
    model, batches = llama(layers=3, use_cache=False), token_batches(steps=2)
    named = compile_model(model, batches[0], recompute={"modules": ["model.layers.*"]}).report()
    plain = compile_model(model, batches[0]).report()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    own = compile_model(model, batches[0]).report()
    kept = [report["programs"][0]["activation_bytes"] for report in (own, named, plain)]
    assert kept[0] <= kept[1] < 0.6 * kept[2]
    assert_trains_like_pytorch(model, batches, mesh="dp=2,tp=2")


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoints_pass_gradients_through_a_frozen_model(reentrant):
    """As under LoRA: the embeddings' result is made to require a gradient, which ends there."""
    model = llama(layers=2, use_cache=False)
    for name, weight in model.named_parameters():
        weight.requires_grad_("q_proj" in name)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.enable_input_require_grads()
    assert_trains_like_pytorch(model, token_batches(steps=2), mesh="dp=2")
