"""Each ONNX op against the reference evaluator of the `onnx` package."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import autopar
from onnx_cases import GROUPS, STRUCTURED, real
from onnx_graphs import Op, build, evaluate, load, parse

ROOT = Path(__file__).parents[2]
RANDOM = {
    "RandomUniform": Op("RandomUniform", shape=[4096], low=1.0, high=4.0),
    "RandomUniformLike": Op("RandomUniformLike", real(4096)),
    "RandomNormal": Op("RandomNormal", shape=[4096], mean=2.0, scale=0.5),
    "RandomNormalLike": Op("RandomNormalLike", real(4096)),
    "Bernoulli": Op("Bernoulli", np.full(4096, 0.2, np.float32)),
}


def assert_like_the_reference(model, batch, actual):
    names = [output.name for output in model.graph.output]
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, batch)
    for name, wanted in zip(names, expected, strict=True):
        got = np.asarray(actual[name])
        assert got.shape == np.shape(wanted), name
        assert got.ndim == 0 or got.dtype == wanted.dtype, name
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("group", GROUPS)
def test_ops_give_the_reference_values(group, tmp_path):
    model, batch = build(GROUPS[group])
    assert_like_the_reference(model, batch, evaluate(load(model, tmp_path, loss="none"), batch))


@pytest.mark.parametrize("batch_size", [2, 3])
def test_functions_are_inlined_and_branches_chosen(batch_size, tmp_path):
    x, w = real(batch_size, 4), real(4)
    program = load(parse(STRUCTURED, w=w), tmp_path, dims={"batch": batch_size})
    expected = np.where(x > 0, x, x / 8) if batch_size > 2 else np.where(x > 0, x, x / 2) * w
    np.testing.assert_array_equal(evaluate(program, {"x": x})["y"], expected)


def test_random_ops_have_their_distributions(tmp_path):
    model, batch = build(RANDOM)
    drawn = evaluate(load(model, tmp_path), batch)
    moments = [(2.5, 0.75**0.5), (0.5, 12**-0.5), (2, 0.5), (0, 1), (0.2, 0.4)]
    for name, (mean, deviation) in zip(RANDOM, moments, strict=True):
        sample = drawn[f"{name}.0"]
        assert sample.mean().item() == pytest.approx(mean, abs=4 * deviation / 64), name
        assert sample.std().item() == pytest.approx(deviation, rel=0.05), name


def test_dropout_in_training_mode_drops_only_in_a_step(tmp_path):
    text = """m (float[4096] x) => (float y) {
        kept = Dropout (x, rate, on)
        weighted = Mul (kept, w)
        y = ReduceSum <keepdims = 0> (weighted)
    }"""
    weight, batch = np.zeros(4096, np.float32) + 1, {"x": torch.ones(4096)}
    program = load(parse(text, w=weight, rate=np.float32(0.25), on=True), tmp_path)
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd", "lr": 0.75}})
    with autopar.Trainer(compiled, program.weights()) as trainer:
        assert trainer.evaluate(batch)["loss"] == 4096
        trainer.step(batch)
        after = trainer.state_dict()["w"]
    assert after.round(decimals=5).unique().tolist() == [0, 1]
    assert after.mean().item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("kind", ["Div", "Mod"])
def test_integer_division_by_zero_is_refused(kind, tmp_path):
    model = parse(f"m (int64[2] x, int64[2] n) => (int64[2] y) {{ y = {kind} (x, n) }}")
    with pytest.raises(autopar.Error, match="integer division by zero"):
        evaluate(load(model, tmp_path), {"x": np.array([7, 7]), "n": np.array([2, 0])})


def test_the_last_of_repeated_writes_wins_and_each_has_a_gradient(tmp_path):
    text = """m (float[2] x, int64[3] at) => (float y) {
        written = ScatterElements (x, at, w)
        squares = Mul (written, written)
        y = ReduceSum <keepdims = 0> (squares)
    }"""
    program = load(parse(text, w=np.array([1, 2, 3], np.float32)), tmp_path)
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd", "lr": 1.0}})
    with autopar.Trainer(compiled, program.weights()) as trainer:
        assert trainer.step({"x": torch.ones(2), "at": torch.tensor([1, 0, 1])})["loss"] == 4 + 9
        assert trainer.state_dict()["w"].tolist() == [1 - 6, 2 - 4, 3 - 6]


def test_every_op_has_a_case_and_is_documented():
    def kinds(op):
        return {op.kind}.union(*(kinds(each) for each in op.inputs if isinstance(each, Op)))

    sources = "".join(path.read_text() for path in (ROOT / "lib/Import/Onnx/Ops").iterdir())
    supported = set(re.findall(r'table\["(\w+)"\]', sources))
    tested = set(RANDOM).union(*(kinds(op) for ops in GROUPS.values() for op in ops.values()))
    assert tested == supported
    table = (ROOT / "docs/onnx.md").read_text().split("## Ops")[1].split("\n\n")[1]
    assert set(re.findall(r"`(\w+)`", table)) == supported | {"If"}
