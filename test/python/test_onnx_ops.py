"""Each ONNX op against the reference evaluator of the `onnx` package."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import autopar
from onnx_cases import GROUPS, STRUCTURED, WITH_RESULTS, real
from onnx_graphs import NEWEST, Op, build, evaluate, load, parse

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
        if got.dtype.kind in "iu":
            np.testing.assert_array_equal(got, wanted, err_msg=name)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("group", GROUPS)
def test_ops_give_the_reference_values(group, tmp_path):
    model, batch = build(GROUPS[group])
    assert_like_the_reference(model, batch, evaluate(load(model, tmp_path, loss="none"), batch))


@pytest.mark.parametrize(("op", "expected"), WITH_RESULTS, ids=[op.kind for op, _ in WITH_RESULTS])
def test_ops_of_old_opsets_keep_their_meaning(op, expected, tmp_path):
    model, batch = build({"y": op})
    actual = evaluate(load(model, tmp_path, loss="none"), batch)["y.0"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_nearest_pixel_is_found_in_f32(tmp_path):
    text = "g (float[1, 1, 1, 6] x) => (float[1, 1, 1, 8] y) { y = Upsample(x, scales) }"
    model = parse(text, 9, scales=np.array([1, 1, 1, 4 / 3], np.float32))
    x = torch.arange(6.0).reshape(1, 1, 1, 6)
    wanted = torch.nn.functional.interpolate(x, size=(1, 8))
    np.testing.assert_equal(
        np.asarray(evaluate(load(model, tmp_path), {"x": x})["y"]), wanted.numpy()
    )


def test_a_function_has_an_opset_of_its_own(tmp_path):
    text = """m (float[2, 2, 2] x) => (float[2, 2, 2] y) { y = own.old (x) }
        <domain: "own", opset_import: ["": 11]> old (x) => (y) { y = Softmax (x) }"""
    actual = evaluate(load(parse(text), tmp_path), {"x": torch.zeros(2, 2, 2)})["y"]
    assert actual.unique().tolist() == [0.25]


def test_a_log_probability_near_zero_keeps_its_digits(tmp_path):
    model, batch = build({"y": Op("LogSoftmax", np.float32([0, -20, -21]))})
    actual = evaluate(load(model, tmp_path), batch)["y.0"]
    np.testing.assert_allclose(actual, [-np.exp(-20) - np.exp(-21), -20, -21], rtol=1e-5)


def test_loops_collect_along_any_axis_and_in_both_directions(tmp_path):
    text = """m (float[2, 3] x) => (float[2, 3] sums, float[2, 2, 3] powers) {
        zero = Constant <value_floats = [0.0, 0.0]> ()
        total, sums = Scan (zero, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = add (sum, next) => (new, seen) { new = Add (sum, next) seen = Identity (new) }>
        last, powers = Loop (trips, "", x) <
            body = raise (trip, on, p) => (off, new, seen) {
                off = Not (on) new = Mul (p, x) seen = Identity (new) }>
    }"""
    x = real(2, 3)
    actual = evaluate(load(parse(text, trips=2), tmp_path), {"x": x})
    np.testing.assert_allclose(actual["sums"], x[:, ::-1].cumsum(1)[:, ::-1], rtol=1e-6)
    np.testing.assert_allclose(actual["powers"], [x**2, x**3], rtol=1e-6)


@pytest.mark.parametrize("kind", [*range(17, 29), TensorProto.UINT32, TensorProto.UINT64])
@pytest.mark.parametrize("raw", [False, True])
def test_stored_tensors_of_narrow_and_unsigned_types_are_read(kind, raw, tmp_path):
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    numbers = np.array([1, 2, 4, 1, 3, 2, -1]).astype(dtype)
    model = parse("m () => (double[7] y) { y = Cast <to = 11> (w) }", opset=NEWEST)
    stored = (
        numpy_helper.from_array(numbers, "w")
        if raw
        else helper.make_tensor("w", kind, [7], numbers)
    )
    model.graph.initializer.append(stored)
    expected = numpy_helper.to_array(stored).astype(np.float64)
    np.testing.assert_array_equal(evaluate(load(model, tmp_path), {})["y"], expected)


def test_unsigned_integers_are_reduced_across_ranks(tmp_path):
    kinds = [np.uint16, np.uint32, np.uint64]
    ops = {k.__name__: Op("ReduceMax", np.array([[1, -2], [-1, 3]]).astype(k), [0]) for k in kinds}
    model, batch = build(ops)
    assert_like_the_reference(model, batch, evaluate(load(model, tmp_path), batch, mesh="dp=2"))


def test_a_box_that_needs_more_samples_than_its_image_fails_the_call(tmp_path):
    op = Op("RoiAlign", real(1, 1, 4, 4), np.float32([[0, 0, 40, 4]]), np.array([0]))
    model, batch = build({"y": op})
    with pytest.raises(autopar.Error, match="a box is larger than its image"):
        evaluate(load(model, tmp_path, loss="none"), batch)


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


@pytest.mark.parametrize(("producer", "gradients"), [("pytorch", [0, 2]), ("other", [1])])
def test_an_old_dropout_trains_if_pytorch_wrote_it(producer, gradients, tmp_path):
    text = "m (float[64] x) => (float y) { kept = Dropout <ratio = 0.5> (x) y = MatMul (kept, w) }"
    model = parse(text, opset=11, w=np.zeros(64, np.float32))
    model.producer_name = producer
    program = load(model, tmp_path)
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd", "lr": 1.0}})
    with autopar.Trainer(compiled, program.weights()) as trainer:
        trainer.step({"x": torch.ones(64)})
        assert (-trainer.state_dict()["w"]).unique().tolist() == gradients


def test_the_mask_of_a_dropout_is_the_one_that_it_applies(tmp_path):
    text = """m (float[64] x) => (float y) {
        kept, mask = Dropout (x, rate, on)
        flags = Cast <to = 1> (mask)
        both = Add (kept, flags)
        y = MatMul (both, w)
    }"""
    program = load(parse(text, w=np.zeros(64, np.float32), rate=np.float32(0.5), on=True), tmp_path)
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd", "lr": 1.0}})
    with autopar.Trainer(compiled, program.weights()) as trainer:
        trainer.step({"x": torch.ones(64)})
        assert trainer.state_dict()["w"].unique().tolist() == [-3, 0]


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
    assert tested | {op.kind for op, _ in WITH_RESULTS} == supported
    table = (ROOT / "docs/onnx.md").read_text().split("## Ops")[1].split("\n\n")[1]
    assert set(re.findall(r"`(\w+)`", table)) == supported
