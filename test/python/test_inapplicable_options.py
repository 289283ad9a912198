"""An option that cannot apply is an error or a warning that says why."""

import warnings

import pytest
import torch

import autopar
from stack import stack
from training import SGD

MOMENTUM = {**SGD, "momentum": 0.9}
LAMB = {"type": "lamb"}
DGC = {"mesh": "dp=2", "optimizer": MOMENTUM, "communication": {"dgc": {}}}
LOCAL = {"mesh": "dp=2", "communication": {"local_sgd": {}}}
SPLIT_OVER_DP = {"layouts": {"blocks.0.up.weight": "dp,_"}}

# A strategy, and what the message must name.
ERRORS = [
    ({"amp": {"dtype": "fp16"}}, ["'fp16'", "'f16'"]),
    ({"amp": {"level": "O3"}}, ["level", "3'"]),
    ({"amp": {"custom_white_list": ["softmx"]}}, ["custom_white_list", "'softmx'", "'softmax'"]),
    (
        {"amp": {"custom_white_list": ["exp"], "custom_black_list": ["EXP"]}},
        ["'exp'", "custom_white_list", "custom_black_list"],
    ),
    (
        {"amp": {"custom_white_list": ["matmul"], "custom_black_list": ["linear"]}},
        ["'linear'", "custom_white_list", "custom_black_list"],
    ),
    ({"amp": {"custom_black_varnames": ["head"]}}, ["custom_black_varnames", "'head' matches no"]),
    ({"amp": {"use_dynamic_loss_scaling": False, "incr_ratio": 3}}, ["incr_ratio", "use_dynamic"]),
    ({"amp": {"init_loss_scaling": 8}, "optimizer": None}, ["init_loss_scaling", "'optimizer'"]),
    ({"optimizer": {**SGD, "no_decay": ["*.bais"]}}, ["no_decay", "'*.bais' matches no"]),
    ({"recompute": {}}, ["'modules'", "'checkpoints'", "'auto'"]),
    ({"recompute": {"modules": ["block.*"]}}, ["'block.*' matches no", "'blocks.*'"]),
    ({"recompute": {"modules": ["*.up"]}}, ["recompute.modules", "'*.up' matches no"]),
    ({"recompute": {"checkpoints": ["head"]}}, ["recompute.checkpoints", "'head' matches no"]),
    ({"recompute": {"modules": ["blocks"], "auto": True}}, ["recompute.modules", "recompute.auto"]),
    ({"recompute": {"modules": ["blocks"], "memory_limit": 9}}, ["memory_limit", "recompute.auto"]),
    ({"recompute": {"auto": True}}, ["recompute.auto", "memory_limit"]),
    ({"recompute": {"modules": ["blocks"]}, "optimizer": None}, ["'recompute'", "'optimizer'"]),
    ({"sharding": {}}, ["'sharding'", "no 'mesh'"]),
    ({"mesh": "x=2", "sharding": {}}, ["'sharding'", "'x=2' has none"]),
    ({"mesh": "dp=4", "sharding": {"degree": 3}}, ["sharding.degree", "does not divide"]),
    ({"mesh": "dp=2", "sharding": {"stage": 4}}, ["sharding.stage", "4"]),
    ({"mesh": "dp=2", "sharding": {"prefetch": 1}}, ["sharding.prefetch", "sharding.stage"]),
    ({"mesh": "dp=2", "sharding": {}, "optimizer": None}, ["'sharding' stage 1", "'optimizer'"]),
    ({"micro_batches": 0}, ["micro_batches", "0"]),
    ({"mesh": "micro=2"}, ["'micro' is reserved", "micro_batches"]),
    ({"pipeline": {}}, ["'pipeline'", "'pp' axis"]),
    ({"mesh": "pp=2", "layouts": {"*.up.weight": "pp,_"}}, ["'pp'", "'pipeline.cuts'"]),
    ({"mesh": "dp=2", "sequence_parallel": True}, ["'sequence_parallel'", "'tp' axis"]),
    ({"gradient_merge": {"k_steps": 0}}, ["gradient_merge.k_steps", "0"]),
    ({"gradient_merge": {}, "optimizer": None}, ["'gradient_merge'", "'optimizer'"]),
    ({"communication": {}, "optimizer": None}, ["'communication'", "'optimizer'"]),
    ({"mesh": "dp=4", "communication": {"ranks_per_machine": 3}}, ["per_machine", "not divide"]),
    (DGC | {"communication": {"local_sgd": {}, "dgc": {}}}, ["local_sgd", "dgc"]),
    (LOCAL | {"optimizer": LAMB}, ["local_sgd", "'lamb'"]),
    (LOCAL | {"sharding": {}}, ["local_sgd", "'sharding'"]),
    (LOCAL | {"mesh": ""}, ["local_sgd", "no 'mesh'"]),
    (LOCAL | SPLIT_OVER_DP, ["local_sgd", "'layouts'", "blocks.0.up.weight"]),
    (DGC | {"optimizer": LAMB}, ["dgc", "'lamb'"]),
    (DGC | {"optimizer": SGD}, ["dgc", "momentum"]),
    (DGC | {"optimizer": {**MOMENTUM, "clip_norm": 1}}, ["dgc", "clip_norm"]),
    (DGC | {"amp": {"dtype": "f16"}}, ["dgc", "'f16'"]),
    (DGC | {"amp": {"init_loss_scaling": 8}}, ["dgc", "loss scaling"]),
    (DGC | {"sharding": {}}, ["dgc", "'sharding'"]),
    (DGC | {"mesh": ""}, ["dgc", "no 'mesh'"]),
    (DGC | SPLIT_OVER_DP, ["dgc", "'layouts'", "blocks.0.up.weight"]),
    (DGC | {"communication": {"dgc": {"sparsity": [1]}}}, ["dgc.sparsity", "below 1"]),
]

HIERARCHY = {"hierarchical_allreduce": True}
WARNINGS = [
    ({"optimizer": {**SGD, "no_decay": ["*.bias"]}}, ["no_decay", "weight_decay is 0"]),
    ({"mesh": "dp=1", "sharding": {}}, ["sharding", "1 rank"]),
    ({"mesh": "dp=2", "sharding": {"degree": 1}}, ["sharding", "1 rank"]),
    ({"communication": {"bucket_bytes": 9}}, ["communication", "no gradient is reduced"]),
    ({"mesh": "dp=2", "communication": {"fp32_allreduce": False}}, ["fp32_allreduce", "amp"]),
    ({"mesh": "dp=2", "communication": {"nccl_comm_num": 2}}, ["nccl_comm_num", "one node"]),
    ({"mesh": "dp=2", "communication": HIERARCHY}, ["hierarchical_allreduce", "one node"]),
    (
        {"mesh": "dp=2", "communication": HIERARCHY | {"ranks_per_machine": 1}},
        ["hierarchical_allreduce", "both within and across"],
    ),
    ({"optimizer": {"type": "sgd", "master_weights": False}}, ["master_weights", "16 bits"]),
    (LOCAL | {"mesh": "dp=1"}, ["local_sgd", "one replica"]),
    (DGC, ["dgc", "16384"]),
    ({"mesh": "pp=1", "pipeline": {}}, ["pipeline", "one stage"]),
    ({"mesh": "tp=1", "sequence_parallel": True}, ["sequence_parallel", "one rank"]),
]


def name_cases(cases):
    return pytest.mark.parametrize(
        ("strategy", "parts"), cases, ids=[" ".join(parts) for _, parts in cases]
    )


@name_cases(ERRORS)
def test_errors(strategy, parts):
    with pytest.raises(autopar.Error) as caught:
        stack(dtype=torch.float32).compile(**strategy)
    for part in parts:
        assert part in str(caught.value)


@name_cases(WARNINGS)
def test_warnings(strategy, parts):
    with pytest.warns(autopar.StrategyWarning, match="has no effect") as caught:
        stack(dtype=torch.float32).compile(**strategy)
    (warning,) = caught
    for part in parts:
        assert part in str(warning.message)


def test_micro_batches_of_one_sample_warn():
    with pytest.warns(autopar.StrategyWarning, match="no input has more than one row"):
        stack(batch_size=1).compile(micro_batches=2)


def test_options_that_apply_give_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", autopar.StrategyWarning)
        stack(dtype=torch.float32).compile(
            mesh="dp=4",
            amp={"dtype": "f16"},
            recompute={"modules": ["blocks.*"]},
            micro_batches=2,
            gradient_merge={"k_steps": 2},
            communication=HIERARCHY
            | {"ranks_per_machine": 2, "nccl_comm_num": 2, "fp32_allreduce": False},
        )
    assert [str(w.message) for w in caught if w.category is autopar.StrategyWarning] == []
