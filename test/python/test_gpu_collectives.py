"""Collectives on GPUs: grouped, in place, and beside matmuls."""

import re
import shutil

import pytest
import torch
import transformers

import autopar
from lowering import lower
from models import gpt2
from test_gpu_training import ADAMW, Job
from training import SGD, assert_as_exact_as_the_cpu, assert_same_training, train

pytestmark = pytest.mark.usefixtures("doubles")
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")

O2 = {"amp": {"level": "O2"}}


def large_model(family, layers, rows):
    sizes = {"num_hidden_layers": layers, "hidden_size": 2048, "num_attention_heads": 16}
    config = transformers.AutoConfig.for_model(family, **sizes, use_cache=False)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config).train()
        ids = torch.zeros(rows, 1024, dtype=torch.long)
    return autopar.from_torch(model, {"input_ids": ids, "labels": ids})


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_zero_3_makes_three_calls_for_a_block(family):
    def count_calls(layers):
        strategy = {"target": "cuda", "optimizer": SGD, "mesh": "dp=4", "sharding": {"stage": 3}}
        report = autopar.explain(large_model(family, layers, 4), strategy | O2).report
        return report["programs"][0]["collective_calls"]

    assert count_calls(4) - count_calls(2) == 2 * 3


def find_exposed(text):
    """For each large collective in a repeated block, whether no matmul runs beside it."""
    exposed, running = [], {}
    for line in text.splitlines():
        if start := re.match(r"\s*(%\w+) = exec\.start.*x2048xbf16>\).*layers\.", line):
            running[start[1]] = True
        elif re.search(r"= (ap\.dot|exec\.fused_matmul) ", line):
            running = dict.fromkeys(running, False)
        elif (wait := re.search(r"exec\.wait (%\w+)", line)) and wait[1] in running:
            exposed.append(running.pop(wait[1]))
    return exposed


@pytest.mark.parametrize("rows", [4, 1])
@pytest.mark.parametrize("sequence", [False, True])
def test_tensor_parallel_collectives_run_beside_matmuls(sequence, rows, tmp_path):
    strategy = {"optimizer": SGD, "mesh": "tp=4", "sequence_parallel": sequence, **O2}
    program = large_model("llama", 2, rows)
    forward = 2 * (4 if sequence else 2)
    whole = find_exposed(lower(program, tmp_path, **strategy, tp_overlap_chunks=1))
    assert len(whole) >= 2 * forward
    # The backward pass's first all-gather has no weight's gradient before it.
    assert sum(whole) == forward + sequence
    # Of each one's chunks, only the first or the last has no matmul beside it.
    chunked = find_exposed(lower(program, tmp_path, **strategy, tp_overlap_chunks=4))
    assert (len(chunked), sum(chunked)) == (len(whole) + 3 * sum(whole), sum(whole))


def mixed_batches(rows):
    ids = torch.randint(61, (3, rows, 8), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": own, "labels": own} for own in ids]


@needs_mpi
@pytest.mark.parametrize(
    "rows, strategy",
    [
        (4, {"mesh": "tp=2", "sequence_parallel": True}),
        (3, {"mesh": "tp=2", "sequence_parallel": True, "recompute": {"modules": ["*.h.*"]}}),
        (1, {"mesh": "tp=2"}),
        (4, {"mesh": "pp=2,tp=2", "sequence_parallel": True, "micro_batches": 4}),
        (4, {"mesh": "dp=2,tp=2", "sequence_parallel": True, "sharding": {"stage": 3}}),
    ],
    ids=["samples", "positions", "all-reduce", "pipeline", "zero-3"],
)
def test_chunks_give_the_serial_result(rows, strategy, tmp_path, doubles):
    model, batches = gpt2(dropout=0.1), mixed_batches(rows)
    job = Job(tmp_path, model, doubles, batches)
    strategy = {"optimizer": ADAMW, "tp_overlap_chunks": 2, **strategy}
    assert "exec.join" in lower(job.program, tmp_path, **strategy)
    actual = job.train(strategy, AUTOPAR_DOUBLE_SEED=str(rows))
    assert_same_training(model, actual, train(model, batches, program=job.program, optimizer=ADAMW))


@needs_mpi
@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "tp=2", "sequence_parallel": True, "tp_overlap_chunks": 2},
        {"mesh": "dp=2", "sharding": {"stage": 1}},
    ],
    ids=["chunks", "zero-1"],
)
def test_groups_and_chunks_with_epilogues(strategy, tmp_path, doubles):
    model, batches = gpt2(), mixed_batches(4)
    actual = Job(tmp_path, model, doubles, batches).train({"optimizer": SGD, **O2, **strategy})
    assert_as_exact_as_the_cpu(model, batches, actual, **O2)


def test_chunks_that_nothing_can_take_are_a_warning():
    program = autopar.from_torch(gpt2(), mixed_batches(1)[0])
    strategy = {"target": "cuda", "optimizer": SGD, "mesh": "tp=2", "tp_overlap_chunks": 3}
    with pytest.warns(autopar.StrategyWarning, match="tp_overlap_chunks has no effect"):
        autopar.compile(program, strategy)
