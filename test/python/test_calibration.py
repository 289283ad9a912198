"""The tools with which bench/calibrate.py fits and checks the cost model."""

import hashlib
import sys
from contextlib import closing
from pathlib import Path

import pytest

import autopar

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from calibration import fitting, jobs, oracle, published

RUNS = published.read("runs.csv", published.Run)


def test_the_halves_stay_as_they_were_before_the_first_fit():
    fitted, held_out = published.split(RUNS)
    assert {run.system for run in fitted} == {run.system for run in held_out}
    rates = str([run.tokens_per_s_per_gpu for run in held_out])
    assert hashlib.sha256(rates.encode()).hexdigest()[:8] == "b79110d2"


def test_a_fit_finds_known_figures_despite_an_outlier():
    sizes = [1, 2, 4, 8, 16, 32, 64]
    times = [(3 + size / 2) * (5 if size == 8 else 1) for size in sizes]
    priors = {"latency": fitting.Prior(1, 10), "rate": fitting.Prior(1, 10)}
    found = fitting.fit(priors, lambda x: [x["latency"] + n / x["rate"] for n in sizes], times)
    assert found == pytest.approx({"latency": 3, "rate": 2}, rel=0.03)


def test_orders_are_compared():
    assert fitting.spearman([1, 2, 3, 4], [10, 30, 20, 900]) == pytest.approx(0.8)
    assert fitting.compare_pairs([1, 2, 3], [1, 5, 5]) == [True, True, False]


@pytest.mark.skipif(not oracle.TOOL.exists(), reason="needs the build folder")
def test_the_fit_sees_the_reports_prediction_which_is_near_a_published_run(tmp_path):
    (run,) = (x for x in RUNS if (x.system, x.model, x.gpu) == ("llm.c", "GPT-2 124M", "h100"))
    with closing(oracle.Oracle(tmp_path, tmp_path)) as own:
        seconds = own.time_step(run, own.built_in_constants())
    program = autopar.load_program(jobs.import_program(run, tmp_path))
    report = autopar.explain(program, jobs.describe_strategy(run) | {"cluster": "h100"}).report
    assert seconds == pytest.approx(report["predicted_step_seconds"])
    assert seconds == pytest.approx(run.seconds, rel=0.15)
