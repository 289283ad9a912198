"""The random models and strategies of `test_random_strategies.py` on GPUs, against one CPU."""

import math
import os
import shutil

import pytest

from test_gpu_training import Job
from test_random_strategies import (
    AMP_TOLERANCES,
    CASES_PER_SERIAL_RUN,
    assert_same_up_to_rounding,
    draw_case,
    get_axes,
    predict_refusal,
    run_serially,
)
from training import History, assert_same_training

pytestmark = [
    pytest.mark.filterwarnings("ignore::autopar.StrategyWarning"),
    pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed"),
]

CASES = int(os.environ.get("AUTOPAR_TEST_CASES", "24"))
MOST_RANKS = 6


@pytest.mark.parametrize("seed", range(CASES))
def test_gpus_match_the_serial_run(seed, tmp_path, doubles):
    model, program, strategy = draw_case(seed)
    if predict_refusal(model, strategy):
        del strategy["micro_batches"]
    # Each rank is a process, so a large mesh gives way to one GPU.
    if math.prod(get_axes(strategy).values()) > MOST_RANKS:
        kept = ("optimizer", "amp", "gradient_merge", "micro_batches", "recompute", "experts")
        strategy = {key: strategy[key] for key in (*kept, "loss_block_tokens") if key in strategy}
    strategy["tp_overlap_chunks"] = 2 + seed % 2
    print(model, strategy, sep="\n")  # Shown if the case fails.
    job = Job(tmp_path, model, doubles, model.batches, program)
    actual = job.train(strategy, AUTOPAR_DOUBLE_SEED=str(seed))
    serial = run_serially(seed // CASES_PER_SERIAL_RUN)
    expected = History(serial.outputs[:-1], serial.state)
    # A file holds a tied weight under one of its names.
    actual.state = {name: actual.state.get(name, own) for name, own in expected.state.items()}
    actual.outputs = [
        {name: got[name] for name in wanted}
        for got, wanted in zip(actual.outputs, expected.outputs, strict=True)
    ]
    if "amp" in strategy:
        tolerance = AMP_TOLERANCES[strategy["amp"]["dtype"]]
        assert_same_up_to_rounding(model, actual, expected, tolerance)
    else:
        assert_same_training(model, actual, expected)
