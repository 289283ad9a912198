"""The ONNX reader's options, its tool, and its refusals."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from onnx import external_data_helper, helper

import autopar
from models import Expression
from onnx_cases import ROW, X, real
from onnx_graphs import NEWEST, Op, build, evaluate, load, parse
from training import assert_equal_states, assert_trains_like_pytorch

TOOL = Path(__file__).parents[2] / "build" / "bin" / "autopar"
WEIGHTS = {"w": real(4, 4), "b": real(4), "scale": np.float32(0.5)}
DIMS = {"batch": 3}


def layers(**options):
    """`w` is used twice."""
    text = """model (float[batch, 4] x) => (float[batch, 4] y, float[batch, 4] hidden) {
        hidden = Gemm (x, w, b)
        scaled = Mul (hidden, scale)
        y = Gemm <transB = 1> (scaled, w)
    }"""
    return parse(text, **options, **WEIGHTS)


def kinds(program):
    lines = (line.split() for line in str(program).splitlines())
    return {words[2][1:]: words[1] for words in lines if words[:1] == ["ap.global"]}


# Options


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_an_attached_loss_trains_a_tied_weight(loss, tmp_path):
    measure = getattr(torch.nn.functional, "mse_loss" if loss == "mse" else loss)
    model = Expression(
        lambda x, labels, w, b: measure((x @ w + b) * 0.5 @ w.T, labels),
        **{name: torch.tensor(WEIGHTS[name]) for name in "wb"},
    )
    labels = torch.tensor(real(3, 4) if loss == "mse" else [3, -100, 1])
    program = load(layers(), tmp_path, dims=DIMS, loss=loss)
    assert_equal_states(program.weights(), model.state_dict())
    batches = [{"x": torch.tensor(X), "labels": labels}] * 2
    assert_trains_like_pytorch(model, batches, program=program, mesh="dp=2")


def test_the_loss_goes_on_the_named_output(tmp_path):
    program = load(layers(), tmp_path, dims=DIMS, loss="mse", loss_output="hidden")
    expected = np.mean((X @ WEIGHTS["w"] + WEIGHTS["b"] - X) ** 2)
    assert evaluate(program, {"x": X, "labels": X}) == {"loss": pytest.approx(expected, rel=1e-5)}


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (None, {"w": "parameter", "b": "parameter"}),
        ("b", {"w": "frozen", "b": "parameter"}),
        (["w", "sc*"], {"w": "parameter", "b": "frozen", "scale": "parameter"}),
        ([], {"w": "frozen", "b": "frozen"}),
    ],
)
def test_trainable_chooses_the_parameters(trainable, expected, tmp_path):
    program = load(layers(), tmp_path, dims=DIMS, trainable=trainable)
    assert kinds(program) == {"x": "input", **expected}


def test_initializers_that_are_listed_as_inputs_are_weights(tmp_path):
    model = parse("m (float[4] x, float[4] b) => (float[4] y) { y = Add (x, b) }", opset=9, b=ROW)
    model.ir_version = 3
    assert kinds(load(model, tmp_path)) == {"x": "input", "b": "parameter"}


def test_an_input_without_elements_is_left_out(tmp_path):
    text = "m (float[past] cache, float[4] x) => (float[?] y) { y = Concat <axis = 0> (cache, x) }"
    program = load(parse(text), tmp_path, dims={"past": 0})
    assert kinds(program) == {"x": "input"}
    np.testing.assert_array_equal(evaluate(program, {"x": ROW})["y"], ROW)


def test_quantized_weights_are_frozen_and_integer_ops_get_a_warning(tmp_path):
    text = """m (float[3, 4] x) => (float[3, 4] y) {
        shifted = Add (x, b)
        q, step, origin = DynamicQuantizeLinear (shifted)
        sums = MatMulInteger (q, w, origin)
        y = DequantizeLinear (sums, scales)
    }"""
    model = parse(text, b=ROW, w=np.eye(4, dtype=np.int8), scales=ROW)
    with pytest.warns(autopar.OnnxWarning, match="no gradient passes the integers of"):
        program = load(model, tmp_path, loss="mse")
    expected = {"b": "parameter", "w": "frozen", "scales": "frozen"}
    assert kinds(program) == {"x": "input", "labels": "input", **expected}


def test_a_dimension_without_a_name_is_bound_by_its_place(tmp_path):
    model = parse("m (float[?, 4] x) => (float[?, 4] y) { y = Relu (x) }")
    with pytest.raises(autopar.Error, match="--dim x:0=8"):
        load(model, tmp_path)
    assert "tensor<5x4xf32>" in str(load(model, tmp_path, dims={"x:0": np.int64(5)}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": None}, "need a size: 'batch'; give each as --dim batch=8"),
        ({"dims": {"rows": 3}}, "no input has a symbolic dimension 'rows'; the model has 'batch'"),
        ({"dims": {"batch": 0}}, "the input 'x': axis 0 has the size 0"),
        ({"dims": {"batch": 2**50}}, r"more than 2\^48 elements"),
        ({"dims": {"batch": "3"}}, "expected integer at options.dims.batch"),
        ({"dims": [3]}, "expected object at options.dims"),
        ({"trainable": "scal"}, "'scal' matches no float initializer; did you mean 'scale'"),
        ({"loss": "hinge"}, "'hinge' is not cross_entropy, mse or none"),
        ({"loss": len}, "cannot take a value of type builtin"),
        ({"loss": "mse", "loss_output": "z"}, "no output 'z', only 'y', 'hidden'"),
        ({"loss_output": "y"}, "'y' is a tensor<3x4xf32>, but a loss is one"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(autopar.Error, match=message):
        load(layers(), tmp_path, **{"dims": DIMS, **options})


def test_weights_of_a_replaced_file_are_refused(tmp_path):
    program = load(layers(), tmp_path, dims=DIMS)
    load(parse("m (float[batch] x) => (float[batch] y) { y = Relu (x) }"), tmp_path, dims=DIMS)
    with pytest.raises(autopar.Error, match="now holds another model"):
        program.weights()


# External data


def stored_at(location, **place):
    model = layers()
    tensor = model.graph.initializer[0]
    external_data_helper.set_external_data(tensor, "unset", **place)
    tensor.external_data[0].value = str(location)
    tensor.ClearField("raw_data")
    return model


def test_external_data_is_read_from_the_models_folder(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/w.bin").write_bytes(b"odd" + WEIGHTS["w"].tobytes())
    program = load(stored_at("parts/w.bin", offset=3, length=64), tmp_path, dims=DIMS)
    np.testing.assert_array_equal(program.weights()["w"], WEIGHTS["w"])
    with pytest.raises(autopar.Error, match="would overwrite"):
        program.save_weights(tmp_path / "parts/w.bin")


@pytest.mark.parametrize(
    ("location", "place", "message"),
    [
        ("../outside.bin", {}, "outside the model's folder"),
        ("{root}/outside.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
        ("up/outside.bin", {}, "outside the model's folder"),
        ("missing.bin", {}, "cannot read its external data 'missing.bin'"),
        ("pipe", {}, "not a regular file"),
        ("inside.bin", {"offset": 8}, "needs 64 bytes at 8 in 'inside.bin', which has 64"),
        ("inside.bin", {"offset": 2**64 - 1}, "needs 64 bytes at"),
        ("inside.bin", {"length": 32}, "has 32 bytes of data, but tensor<4x4xf32> takes 64"),
    ],
)
def test_bad_external_data_is_refused(location, place, message, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside.bin", folder / "inside.bin"):
        path.write_bytes(bytes(64))
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    with pytest.raises(autopar.Error, match=f"the tensor 'w': .*{message}"):
        load(stored_at(location.format(root=tmp_path), **place), folder, dims=DIMS)


def cache(root, *, shares_blobs=False):
    """Lays a model out as `huggingface_hub` does, and returns the folder of its two links."""
    blobs, folder = root / "models--own--net/blobs", root / "models--own--net/snapshots/1f/onnx"
    for path in (blobs, folder):
        path.mkdir(parents=True)
    files = {
        "model.onnx": stored_at("model.data").SerializeToString(),
        "model.data": WEIGHTS["w"].tobytes(),
    }
    for blob, (name, content) in zip(["aa", "bb"], files.items(), strict=True):
        if shares_blobs:
            (root / "blobs" / blob).mkdir(parents=True)
            (root / "blobs/.huggingface-shared-blobs").write_text("1")
            (blobs / blob).symlink_to(f"../../blobs/{blob}/{blob}00")
        (blobs / blob).write_bytes(content)
        (folder / name).symlink_to(f"../../../blobs/{blob}")
    return folder


@pytest.mark.parametrize("shares_blobs", [False, True])
def test_external_data_is_read_through_the_links_of_a_hugging_face_cache(shares_blobs, tmp_path):
    folder = cache(tmp_path / "hub", shares_blobs=shares_blobs)
    (tmp_path / "shortcut").symlink_to(folder)
    for start in (folder, tmp_path / "shortcut"):
        program = autopar.from_onnx(start / "model.onnx", dims=DIMS)
        np.testing.assert_array_equal(program.weights()["w"], WEIGHTS["w"])


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("snapshots/1f/onnx/model.data", "outside.bin"),
        ("snapshots/1f/onnx/model.data", "hub/models--own--other/blobs/bb"),
        ("snapshots/1f/onnx/model.data", "hub/models--own--net/refs/main"),
        ("blobs/bb", "outside.bin"),
        ("blobs/bb", "hub/blobs/bb/without-a-marker"),
        ("snapshots/1f/onnx/model.onnx", "blobs/aa"),
    ],
)
def test_other_links_out_of_a_cache_are_refused(link, target, tmp_path):
    folder = cache(tmp_path / "hub")
    link, target = folder.parents[2] / link, tmp_path / target
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(link.read_bytes())
    link.unlink()
    link.symlink_to(target)
    with pytest.raises(autopar.Error, match="outside the model's folder"):
        autopar.from_onnx(folder / "model.onnx", dims=DIMS)


def test_a_model_that_is_no_link_of_the_cache_reads_no_blobs(tmp_path):
    folder = cache(tmp_path)
    (folder / "copy.onnx").write_bytes((folder / "model.onnx").read_bytes())
    with pytest.raises(autopar.Error, match="outside the model's folder"):
        autopar.from_onnx(folder / "copy.onnx", dims=DIMS)


# Bad files


@pytest.mark.parametrize("keep", [0, 1, 40, -30])
def test_a_truncated_file_is_refused(keep, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(layers().SerializeToString()[:keep])
    with pytest.raises(
        autopar.Error, match=r"cut\.onnx: it is not an ONNX model, or it is damaged"
    ):
        autopar.from_onnx(tmp_path / "cut.onnx")


def test_what_is_no_file_is_refused(tmp_path):
    with pytest.raises(autopar.Error, match="No such file"):
        autopar.from_onnx(tmp_path / "missing.onnx")
    with pytest.raises(autopar.Error, match="not a regular file"):
        autopar.from_onnx(tmp_path)


@pytest.mark.parametrize("opset", [8, NEWEST + 1])
def test_other_opsets_are_refused(opset, tmp_path):
    with pytest.raises(autopar.Error, match=f"has opset {opset}, .* reads opsets 9 to {NEWEST}"):
        load(layers(opset=opset), tmp_path, dims=DIMS)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("Add", X, real(3)), r"the shapes \[3, 4\] and \[3\] do not broadcast"),
        (Op("Add", X, [1]), "holds i64 where f32 is needed"),
        (Op("MatMul", X, X), "cannot be multiplied"),
        (Op("Reshape", X, [5, -1]), r"\[3, 4\] cannot become \[5, -1\]"),
        (
            Op("Reshape", X, np.array([12])),
            r"depends on the data in 'y\.in1'; shapes .* are static",
        ),
        (Op("Gather", X, [3]), "the index 3 is out of range for the size 3"),
        (Op("Softmax", X, axis=2), "axis 2 is out of range"),
        (Op("Softmax", X, axis=0.5), "the attribute 'axis' must be of type INT"),
        (Op("Relu", X, slope=1), "the attribute 'slope' is not supported"),
        (Op("Relu", X, X), r"input 1 \('y\.in1'\) is not supported"),
        (Op("Exp", np.array([1])), "its inputs do not fit it"),
        (Op("RMSNormalization", X, ROW, outputs=2), "an output of 'RMSNormalization' that is not"),
        (Op("Squeeze", real(1, 3), axes=[0]), "the attribute 'axes' is not supported"),
        (
            Op("Squeeze", real(1, 3), [0], axes=[0], opset=11),
            "both the attribute 'axes' and input 1",
        ),
        (
            Op("GridSample", real(1, 1, 2, 2), real(1, 2, 2, 3)),
            "a grid of the shape .* does not fit",
        ),
        (Op("QuantizeLinear", X, real(3)), r"has the shape \[3\], but needs \[4\]"),
        (Op("Slice", X, [0], [0]), "tensors need at least one element"),
        (Op("Relu", np.zeros(2, np.complex64)), "the element type complex64 is not supported"),
    ],
)
def test_a_bad_node_is_refused(op, message, tmp_path):
    with pytest.raises(autopar.Error, match=message):
        load(build({"y": op})[0], tmp_path)


def test_all_unsupported_nodes_are_listed(tmp_path):
    model = parse("""m (float[4, 4] x) => (float y) {
        [first] where = NonZero (x)
        real = Cast <to = 1> (where)
        volume = Det (real)
        y = own.Secret (x)
    }""")
    model.graph.node[2].name = "/blocks/blocks.1/head/Det"
    with pytest.raises(autopar.Error) as refusal:
        load(model, tmp_path)
    assert str(refusal.value).splitlines()[1:] == [
        "  NonZero, node 'first': the shape of its result depends on the data, but shapes are "
        "static; use a mask",
        "  Det, node '/blocks/blocks.1/head/Det', at 'blocks.1.head': this op is not supported",
        "  Secret of the domain 'own', the node that gives 'y': this op is not supported",
    ]


def calls(levels, body):
    """Function N has `body`, in which {next} is function N + 1."""
    header = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    functions = [
        f"{header} f{n} (x) => (y) {{ {body.format(next=f'own.f{n + 1}')} }}" for n in range(levels)
    ]
    last = f"{header} f{levels} (x) => (y) {{ y = Neg (x) }}"
    return parse(" ".join(["m (float[4] x) => (float[4] y) { y = own.f0 (x) }", *functions, last]))


def loop(body, condition="on"):
    text = f"""m (float[4] x) => (float[4] y) {{
        y = Loop (trips, {condition}, x) <body = g (trip, go, a) => (again, b) {{ {body} }}>
    }}"""
    return parse(text, trips=2**62, on=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("again = Identity (go) b = Det (a)", "imported:\n  Det, the node [^\n]* supported$"),
        (
            "b = Neg (a) m = ReduceMax (a) again = IsNaN (m)",
            "its condition depends on the data in 'x'",
        ),
    ],
)
def test_a_loop_that_cannot_be_unrolled_is_refused_once(body, message, tmp_path):
    with pytest.raises(autopar.Error, match=message):
        load(loop(body), tmp_path)


def test_endless_models_are_refused_quickly(tmp_path):
    crowded = build({"y": Op("Relu", ROW)})[0]
    crowded.graph.MergeFromString(b"\x0a\x00" * 5_000_000)
    started = time.process_time()
    for model, message in [
        (calls(1, "y = own.f0 (x)"), "nest more than 48 deep"),
        (calls(40, "half = {next} (x) y = {next} (half)"), "expands to more ops"),
        (build({"y": Op("SplitToSequence", Op("Range", 0, 2**40, 1))})[0], "expands to more ops"),
        (loop("again = Identity (go) b = Neg (a)"), "at most 65536 times|expands to more ops"),
        (loop("again = Identity (go) b = Neg (a)", '""'), "at most 65536 times"),
        (crowded, "far more messages than any model of its size"),
    ]:
        with pytest.raises(autopar.Error, match=message):
            load(model, tmp_path)
    assert time.process_time() - started < 20


def test_an_identity_gives_a_weight_a_second_name(tmp_path):
    model = parse("m (float[4] x) => (float[4] y) { y = Mul (x, w) }", **{"embed.weight": ROW})
    model.graph.node.insert(0, helper.make_node("Identity", ["embed.weight"], ["head.weight"]))
    model.graph.node[1].input[1] = "head.weight"
    program = load(model, tmp_path)
    with autopar.Trainer(autopar.compile(program), program.weights()) as trainer:
        state = trainer.state_dict()
    assert state["embed.weight"] is state["head.weight"]


# The tool


def run_tool(folder, *arguments):
    return subprocess.run([TOOL, "import", *arguments], cwd=folder, capture_output=True, text=True)


def test_the_tool_writes_the_program_and_the_weights(tmp_path):
    onnx.save(layers(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    result = run_tool(tmp_path, "net.onnx", "--dim", "batch=3", "--loss=mse", "--trainable=w,b")
    assert (result.returncode, result.stderr) == (0, "")
    program = autopar.from_onnx(tmp_path / "net.onnx", dims=DIMS, loss="mse")
    assert str(autopar.load_program(tmp_path / "net.mlir")) == str(program)
    program.save_weights(tmp_path / "again.safetensors")
    for name in ("net.weights.safetensors", "again.safetensors"):
        assert_equal_states(safetensors.torch.load_file(tmp_path / name), program.weights())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dim=batch"], "--dim takes NAME=SIZE, not 'batch'"),
        (["--dim=batch=1,batch=2"], "--dim gives 'batch' twice"),
        (["--dim=batch=3", "-o", "net.onnx"], "would overwrite 'net.onnx'"),
        (["--dim=batch=3", "-o", "same", "--weights", "./same"], "is named twice"),
    ],
)
def test_the_tool_refuses_and_writes_nothing(arguments, message, tmp_path):
    onnx.save(layers(), tmp_path / "net.onnx")
    result = run_tool(tmp_path, "net.onnx", *arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_a_weight_behind_a_branch_that_is_never_taken_still_decays(tmp_path):
    text = """model (float[4] x) => (float loss) {
        chosen = Where (always, x, b)
        loss = ReduceSum <keepdims = 0> (chosen)
    }"""
    program = load(parse(text, always=np.ones(4, bool), b=WEIGHTS["b"]), tmp_path)
    compiled = autopar.compile(program, {"optimizer": {"type": "sgd", "weight_decay": 0.5}})
    with autopar.Trainer(compiled, program.weights()) as trainer:
        trainer.step({"x": real(4)}, lr=1)
        assert trainer.state_dict()["b"].tolist() == (WEIGHTS["b"] / 2).tolist()
