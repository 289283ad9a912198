"""The Paddle reader's options, its tools, the way back to Paddle, and its refusals."""

import json
import os
import pickle
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import autopar
from paddle_programs import Pir, get_batch, load, run_paddle, saved, step

ROOT = Path(__file__).parents[2]
TOOL = ROOT / "build" / "bin" / "autopar"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    names = ["llama", "bert", "static"]
    return {v: saved(tmp_path_factory.mktemp(f"paddle{v}"), v, *names).parent for v in (2, 3)}


@pytest.fixture(params=[3, 2])
def folder(request, folders, tmp_path):
    """A copy of one version's files, which the test may change."""
    return Path(shutil.copytree(folders[request.param], tmp_path / "saved"))


def kinds(program):
    return {name: kind for kind, name in re.findall(r"ap\.global (\w+) @(\S+)", str(program))}


def tool(*arguments):
    return subprocess.run([TOOL, *arguments], capture_output=True, text=True)


# Options and modes


def test_frozen_weights_stay_frozen(folder):
    keys = json.loads(str(np.load(folder / "llama.npz")["keys"]))
    frozen = [
        keys[name] for name, kind in kinds(load(folder / "llama")).items() if kind == "frozen"
    ]
    assert frozen == ["blocks.0.up.weight"]


def test_dropout_is_on_in_training_and_alike_on_every_mesh(folder):
    batch, plain = get_batch(folder / "bert"), float(np.load(folder / "bert.npz")["loss"])
    program = load(folder / "bert")
    dropped = step(program, batch)[0]
    assert abs(dropped - plain) > 1e-3
    assert step(program, batch, mesh="dp=2")[0] == pytest.approx(dropped, rel=1e-5)
    with autopar.Trainer(autopar.compile(program, {}), program.weights()) as trainer:
        assert trainer.evaluate(batch)["loss"] == pytest.approx(plain, rel=1e-5)


def test_modules_can_be_named_in_a_strategy(folder):
    blocks = "Block*" if (folder / "llama.json").exists() else "blocks.*"
    program, batch = load(folder / "llama"), get_batch(folder / "llama")
    loss, _, plain = step(program, batch)
    again, _, report = step(program, batch, recompute={"modules": [blocks]})
    assert again == pytest.approx(loss)
    assert report["programs"][0]["flops"] > 1.15 * plain["programs"][0]["flops"]


def batch_norm(path, **attributes):
    pir = Pir()
    tensors = [pir.weight(name, [2]) for name in ("mean", "variance", "scale", "bias")]
    y = pir.op("batch_norm_", pir.data("x", [4, 2]), *tensors, is_test=True, **attributes)
    pir.op("sum", pir.op("square", y))
    return pir.save(path)


def test_a_batch_norm_saved_in_evaluation_mode_trains_with_a_warning(tmp_path):
    path = batch_norm(tmp_path / "norm.json", use_global_stats=True, momentum=0.75)
    with pytest.warns(autopar.PaddleWarning, match="call train"):
        program = autopar.from_paddle(path)
    weights = {name: torch.ones(2) for name in ("mean", "variance", "scale", "bias")}
    batch = {"x": torch.randn(4, 2)}
    state = step(program, batch, weights, mesh="dp=2")[1]
    torch.testing.assert_close(state["variance"], 0.75 + 0.25 * batch["x"].var(0, correction=0))
    assert step(autopar.from_paddle(path, training=False), batch, weights)[1]["mean"].eq(1).all()


def test_sizes_and_a_loss_are_given_as_for_onnx(tmp_path):
    pir = Pir()
    pir.op("matmul", pir.data("x", [-1, 4]), pir.weight("w", [4, 3]))
    path = pir.save(tmp_path / "linear.json")
    with pytest.raises(autopar.Error, match=r"need a size: 'x:0'"):
        autopar.from_paddle(path)
    program = autopar.from_paddle(tmp_path / "linear", dims={"x:0": 5}, loss="cross_entropy")
    x, w, labels = torch.randn(5, 4), torch.randn(4, 3), torch.arange(5) % 3
    loss = step(program, {"x": x, "labels": labels}, {"w": w})[0]
    assert loss == pytest.approx(torch.nn.functional.cross_entropy(x @ w, labels).item())
    with pytest.raises(autopar.Error, match=r"neither '.*linear.pdiparams' nor"):
        program.weights()
    done = tool("import", path, "--dim", "x:0=5", "-o", tmp_path / "linear.mlir")
    assert done.returncode == 0 and "no weights are written" in done.stderr


def test_a_static_program_gives_its_forward_pass_and_its_pdparams(folder):
    reference = np.load(folder / "static.npz")
    with pytest.warns(autopar.PaddleWarning, match="gradient and optimizer ops are left out"):
        program = autopar.from_paddle(folder / "static", dims={"x:0": 4})
    loss, state, _ = step(program, {"x": reference["x"]})
    assert loss == pytest.approx(reference["loss"], rel=1e-5)
    assert set(state) == set(reference) - {"x", "loss"}
    for name, value in state.items():
        np.testing.assert_allclose(value, reference[name], atol=1e-5, err_msg=name)


@pytest.mark.filterwarnings("ignore:the program's 2 meshes")
@pytest.mark.parametrize(
    ("name", "mesh"), [("annotated", "dp=2,mp=2"), ("staged", "pp=2,dp=1,mp=2")]
)
def test_annotations_become_the_mesh_and_layouts(name, mesh, folders):
    program = autopar.from_paddle(folders[3] / f"{name}.json")
    x, up, down = torch.randn(8, 4), torch.randn(4, 16, requires_grad=True), torch.randn(16, 4)
    weights = {"up": up.detach(), "down": down}
    loss, state, report = step(program, {"x": x}, weights, micro_batches=2)
    expected = ((x @ up).tanh() @ down).square().sum()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    (gradient,) = torch.autograd.grad(expected, up)
    torch.testing.assert_close(up.detach() - state["up"], gradient, rtol=1e-4, atol=1e-3)
    assert report["strategy"]["mesh"] == mesh
    shard = 4 * 4 * 16 // 2 * (1 if "pp" in mesh else 2)
    assert {own["parameter_bytes"] for own in report["programs"]} == {shard}


# The way back

READ_BACK = """
import os, sys
os.environ["FLAGS_enable_pir_api"] = str(int(os.path.exists(sys.argv[3] + ".json")))
import paddle, paddle_models
model, batch = paddle_models.make("llama")
ids = paddle.to_tensor(batch["ids"])
missing, unexpected = model.set_state_dict(paddle.load(sys.argv[1]), sys.argv[2] == "keys")
assert not missing and not unexpected
layers = (model, paddle.jit.load(sys.argv[3]))
own, loaded = (sorted(x.numpy().tobytes() for x in layer.parameters()) for layer in layers)
assert loaded == own
print(float(model(ids)), flush=True)
# After jit.load, the threads of Paddle 3.3 may spin and keep the process from ending.
os._exit(0)
"""


def test_paddle_loads_what_the_tools_trained(folder):
    legacy = (folder / "llama.pdmodel").exists()
    batch, text = get_batch(folder / "llama"), folder / "train.mlir"
    assert tool("import", folder / "llama", "--dim", "ids:0=4", "-o", text).returncode == 0
    compiled = autopar.compile(
        autopar.load_program(text), {"mesh": "tp=2", "optimizer": {"type": "sgd", "lr": 0.1}}
    )
    with autopar.Trainer(compiled, folder / "train.weights.safetensors") as trainer:
        before = trainer.step(batch)["loss"]
        after = trainer.evaluate(batch)["loss"]
        trainer.save(folder / "checkpoints")
        load(folder / "llama").save_paddle(folder / "python" / "tuned", trainer.state_dict())
    for target in ("tuned", "tuned.pdparams"):
        sources = ["--checkpoint", folder / "checkpoints", "--paddle", folder / "llama"]
        done = tool("export", text, *sources, "-o", folder / "out" / target)
        assert done.returncode == 0, done.stderr
    for file in (folder / "python").iterdir():
        assert file.read_bytes() == (folder / "out" / file.name).read_bytes()

    out = folder / "out"
    printed = run_paddle(
        "-c", READ_BACK, out / "tuned.pdparams", "keys" if legacy else "names", out / "tuned"
    )
    assert after < before - 0.01
    assert float(printed) == pytest.approx(after, rel=1e-5)


def test_unchanged_weights_give_paddles_own_bytes(folder):
    program = load(folder / "bert")
    strided = {
        name: x.double().mT.contiguous().mT if x.ndim == 2 else x
        for name, x in program.weights().items()
    }
    program.save_paddle(folder / "copy", strided)
    assert (folder / "copy.pdiparams").read_bytes() == (folder / "bert.pdiparams").read_bytes()


def test_the_export_refuses_other_weights_and_keeps_the_original(folder):
    program = load(folder / "llama")
    weights = program.weights()
    name = next(iter(weights))
    for target, given, message in [
        ("llama", weights, "the imported model"),
        ("new", weights | {"stranger": torch.ones(1)}, "'stranger', which the program lacks"),
        ("new", {key: x for key, x in weights.items() if key != name}, f"lack '{name}'"),
        ("new", weights | {name: torch.ones(99)}, rf"'{name}' has .*\[99\]"),
    ]:
        with pytest.raises(autopar.Error, match=message):
            program.save_paddle(folder / target, given)
    for target in (f"{folder}/new/", f"{folder}/new/.."):
        with pytest.raises(autopar.Error, match="is a folder"):
            program.save_paddle(target, weights)
    assert not list(folder.glob("new*"))


def test_a_state_dictionary_keeps_its_unused_and_shared_weights(tmp_path):
    pir = Pir()
    x = pir.op("multiply", pir.data("x", [2]), pir.weight("w_0", [2]))
    pir.op("sum", pir.op("multiply", x, pir.weight("table", [2])))
    pir.ops[3]["OA"] = [1, 1, 0]
    path, old = pir.save(tmp_path / "m.json"), np.ones(2, np.float32)
    state = {"head.weight": old, "tied.weight": old, "pooler.steps": np.arange(6).reshape(2, 3)}
    names = {"head.weight": "w_0", "tied.weight": "w_0", "pooler.steps": "w_1"}
    table = {"StructuredToParameterName@@": names}
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps(state | table, 4))
    new = {"w_0": torch.tensor([3.0, 4.0]), "table": torch.zeros(2)}
    autopar.from_paddle(path).save_paddle(tmp_path / "tuned.pdparams", new)
    tuned = pickle.loads((tmp_path / "tuned.pdparams").read_bytes())
    np.testing.assert_equal(tuned, state | {"head.weight": [3, 4], "tied.weight": [3, 4]})


def test_no_output_replaces_a_file_of_the_model(folder):
    (state := folder / "llama.pdparams").write_text("mine")
    program = load(folder / "llama")
    for save in (program.save, program.save_weights):
        with pytest.raises(autopar.Error, match="would overwrite"):
            save(state)
    done = tool("import", folder / "llama", "--dim", "ids:0=4", "-o", state)
    assert "would overwrite" in done.stderr
    assert state.read_text() == "mine"


def test_among_scalars_the_loss_is_the_one_with_a_gradient(tmp_path):
    def save(is_stopped):
        pir = Pir()
        x, w = pir.data("x", [2]), pir.weight("w", [2])
        sums = [pir.op("sum", x if is_stopped else w), pir.op("sum", pir.op("multiply", x, w))]
        for number, value in enumerate(sums):
            pir.op("fetch", value, name=f"fetch_name_{number}", col=number)
        return pir.save(tmp_path / "m.json")

    batch, weights = {"x": torch.tensor([1.0, 2.0])}, {"w": torch.tensor([3.0, 4.0])}
    assert step(autopar.from_paddle(save(is_stopped=True)), batch, weights)[0] == 11
    with pytest.raises(autopar.Error, match=r"'fetch_name_0'.*'fetch_name_1' could be the loss"):
        autopar.from_paddle(path := save(is_stopped=False))
    assert step(autopar.from_paddle(path, loss_output="fetch_name_1"), batch, weights)[0] == 11


def test_the_example_has_the_losses_of_paddles_own_training(tmp_path):
    printed = run_paddle(ROOT / "examples" / "from_paddle.py", "--steps=8", f"--folder={tmp_path}")
    rows = [line.split() for line in printed.splitlines() if line.startswith(" ")]
    ours, theirs = ([float(row[column]) for row in rows] for column in (-2, -1))
    assert len(ours) == 9 and ours == pytest.approx(theirs, abs=1e-4)
    assert ours[-1] < ours[0] - 0.1


# Refusals


def test_weights_of_another_model_are_refused(folder):
    own = (folder / "llama.pdiparams").read_bytes()
    for contents, message in [
        ((folder / "bert.pdiparams").read_bytes(), "weights of another model: '.*' is f32"),
        (own + own, "weights of another model: it goes on"),
        (b"", "weights of another model: it ends before"),
        (own[:-3], "cut short"),
        (pickle.dumps({"a": 1}), "not a file of dense tensors"),
    ]:
        (folder / "llama.pdiparams").write_bytes(contents)
        with pytest.raises(autopar.Error, match=f"llama.pdiparams: .*{message}"):
            load(folder / "llama")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.filterwarnings("ignore::autopar.PaddleWarning")
@pytest.mark.parametrize("protocol", range(6))
def test_no_pickle_is_run(protocol, folders, tmp_path):
    folder, trap = (
        Path(shutil.copytree(folders[2], tmp_path / "saved")),
        MakesFolder(tmp_path / "ran"),
    )
    for contents in (
        trap,
        {"linear_0.w_0": trap} | dict.fromkeys(np.load(folder / "static.npz"), trap),
    ):
        (folder / "static.pdparams").write_bytes(pickle.dumps(contents, protocol))
        with pytest.raises(autopar.Error, match=r"static.pdparams: .*pickle"):
            autopar.from_paddle(folder / "static", dims={"x:0": 4}).weights()
    (folder / "llama.pdiparams.info").write_bytes(pickle.dumps(trap, protocol))
    with pytest.raises(autopar.Error, match=r"llama.pdiparams.info: .*pickle"):
        load(folder / "llama")
    assert not (tmp_path / "ran").exists()


def test_a_legacy_program_without_its_info_warns(folders, tmp_path):
    folder = Path(shutil.copytree(folders[2], tmp_path / "saved"))
    (folder / "llama.pdiparams.info").unlink()
    with pytest.warns(autopar.PaddleWarning, match="which weights are frozen"):
        assert "frozen" not in kinds(load(folder / "llama")).values()


def test_one_error_lists_every_op_that_is_refused(tmp_path):
    pir = Pir()
    x = pir.data("x", [1, 2, 4, 4])
    pir.op("erfinv", pir.op("relu", pir.op("nonzero", x, struct_name="/Net/Picker_1/")))
    pir.op("gelu", x, flavour="new")
    pir.op("reshape", x, pir.data("shape", [2], "int64"))
    pir.op("pool2d", x, kernel_size=[2, 2], pooling_type="median")
    pir.op("c_allreduce_sum_", x)
    with pytest.raises(autopar.Error) as caught:
        autopar.from_paddle(pir.save(tmp_path / "bad.json"))
    lines = str(caught.value).splitlines()
    expected = [
        "bad.json: these ops cannot be imported",
        "nonzero, at 'Net.Picker_1': the shape of its result depends on the data",
        "erfinv: this op is not supported",
        "gelu: the attribute 'flavour' is not supported",
        "reshape: 'shape' depends on the data in 'shape'",
        "pool2d: pooling_type 'median' is not supported",
        "c_allreduce_sum_: it belongs to one rank's share",
    ]
    for line, part in zip(lines, expected, strict=True):
        assert part in line


def test_json_is_read_as_editors_save_it(folders, tmp_path):
    text = json.dumps(json.loads((folders[3] / "annotated.json").read_text()), indent=1)
    (tmp_path / "edited.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert str(autopar.from_paddle(tmp_path / "edited")) == str(
        autopar.from_paddle(folders[3] / "annotated")
    )


def endless(path):
    pir, body = Pir(), Pir()
    always = pir.op("full", shape=[], value=1.0, dtype="bool")
    pir.op("while", always, results=0)
    body.op("2.yield", always, results=0)
    pir.ops[-1]["regions"] = [body.region()]
    pir.save(path)


def huge(path):
    with path.open("wb") as file:
        file.truncate(129 << 20)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("m", lambda path: None, r"neither '.*m.json' nor '.*m.pdmodel'"),
        ("m.json", lambda path: None, "no such file"),
        ("m.json", os.mkfifo, "not a regular file"),
        (
            "m.json",
            lambda path: path.write_text('{"mesh": "dp=2"}'),
            "not a program that PaddlePaddle",
        ),
        ("m.json", lambda path: path.write_text("[" * 100_000), "nested more deeply"),
        ("m.json", lambda path: Pir().save(path, version=5), "version 5"),
        ("m.json", lambda path: Pir().save(path), "no outputs"),
        ("m.json", huge, "limit of 128 MiB"),
        ("m.json", endless, "expands to more ops"),
        ("m.pdmodel", lambda path: path.write_text("text"), "not a program that PaddlePaddle"),
        ("m.pdmodel", lambda path: path.write_bytes(b"\x0a\x00" * 5_000_000), "far more messages"),
    ],
)
def test_a_bad_file_is_refused_quickly(name, write, message, tmp_path):
    write(tmp_path / name)
    start = time.process_time()
    with pytest.raises(autopar.Error, match=message):
        autopar.from_paddle(tmp_path / name)
    assert time.process_time() - start < 5
