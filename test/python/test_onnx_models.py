"""Models from `torch.onnx.export` give PyTorch's outputs, and train as in PyTorch.

Every run takes the default export of each model, and three other exports.
AUTOPAR_ALL_ARCHITECTURES=1 takes all.
"""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F

import architectures
import autopar
import models
from onnx_graphs import evaluate
from training import SGD, assert_same_training, run_steps, train_in_pytorch

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::UserWarning",
    "ignore::torch.jit.TracerWarning",
)

NAMES = ["bert", "t5", "vit", "resnet", "gpt2"]
TRACING = {
    "dynamo": False,
    "do_constant_folding": False,
    "training": torch.onnx.TrainingMode.PRESERVE,
}
WAYS = {
    "default": {},
    "unoptimized": {"optimize": False},
    "opset_23": {"opset_version": 23, "optimize": False},
    "symbolic": {"optimize": False},
    "traced_opset_14": {**TRACING, "opset_version": 14},
    "traced_opset_20": {**TRACING, "opset_version": 20},
}
OTHERS = [(name, way) for name in NAMES for way in WAYS if way != "default"]
USUAL = [("bert", "opset_23"), ("resnet", "traced_opset_14"), ("gpt2", "symbolic")]


def export(model, batch, path, **options):
    """The tracing exporter mixes up keyword arguments, so it gets positional ones. It also runs
    the model, which moves its running statistics."""
    if options.get("dynamo", True):
        torch.onnx.export(model, (), path, kwargs=batch, verbose=False, **options)
        return
    forward = model.forward
    model.forward = lambda *inputs: forward(**dict(zip(batch, inputs, strict=True))).to_tuple()
    torch.onnx.export(model, tuple(batch.values()), path, input_names=list(batch), **options)
    del model.forward


def train(program, batches, **strategy):
    compiled = autopar.compile(program, {"optimizer": SGD, **strategy})
    return run_steps(compiled, program.weights(), batches)


def assert_trains_like_pytorch(model, batches, program):
    actual = train(program, batches, mesh="dp=2,tp=2")
    # A file need not have every name of a tied weight, and its batch norms count no batches.
    trained = copy.deepcopy(model)
    assert not trained.load_state_dict(actual.state, strict=False).unexpected_keys
    expected = train_in_pytorch(model, batches)
    actual.state = trained.state_dict()
    actual.state |= {k: v for k, v in expected.state.items() if "num_batches_tracked" in k}
    assert_same_training(model, actual, expected)


def build(name):
    if name == "gpt2":
        model, batches = models.gpt2(), models.token_batches(masked=True, steps=2)
    else:
        model, batches = architectures.build(name)
    # A cache is no tensor, so it cannot be exported.
    for module in model.modules():
        if hasattr(module, "config"):
            module.config.use_cache = False
            if name == "t5":
                # PyTorch's exporter fails on its fused attention.
                module.config._attn_implementation = "eager"
    return model, batches


def export_and_compare_outputs(name, way, path):
    """Returns the model, its batches, the program and the importer's warnings."""
    model, batches = build(name)
    options, dims = {"output_names": ["loss", "logits"], **WAYS[way]}, {}
    if way == "symbolic":
        options["dynamic_shapes"] = {key: {0: "batch"} for key in batches[0]}
        dims = {"batch": len(batches[0]["labels"])}
    export(model, batches[0], path, **options)
    outputs = evaluate(autopar.from_onnx(path, dims=dims, loss="none"), batches[1])
    torch.testing.assert_close(outputs["logits"], copy.deepcopy(model).eval()(**batches[1]).logits)
    with warnings.catch_warnings(record=True, action="always") as caught:
        program = autopar.from_onnx(path, dims=dims)
    return model, batches, program, [str(each.message) for each in caught]


@pytest.mark.parametrize("name", NAMES)
def test_the_default_export_gives_pytorchs_outputs_and_learns(name, tmp_path):
    model, batches, program, said = export_and_compare_outputs(name, "default", tmp_path / "m.onnx")
    if not said:
        assert_trains_like_pytorch(model, batches, program)
        return
    assert all("optimize=False" in message for message in said)
    history = train(program, batches[:1] * 4, mesh="dp=2,tp=2", optimizer=SGD | {"lr": 0.01})
    losses = [output["loss"] for output in history.outputs]
    assert losses == sorted(set(losses), reverse=True)


@pytest.mark.parametrize(("name", "way"), architectures.selected(OTHERS, USUAL))
def test_an_export_that_keeps_the_weights_trains_like_pytorch(name, way, tmp_path):
    model, batches, program, said = export_and_compare_outputs(name, way, tmp_path / "m.onnx")
    assert not said
    assert_trains_like_pytorch(model, batches, program)


class Segmenter(torch.nn.Module):
    """Its ops are those that the exporter spells differently in old opsets."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4)
        self.head = torch.nn.Linear(8, 3)

    def forward(self, images):
        x = self.norm(self.conv(F.pad(images, (1, 1, 1, 1), value=0.5))).clamp(-1, 1.5)
        x = F.interpolate(F.max_pool2d(x, 2), scale_factor=2.0).softmax(1)
        left, right = x[:, :, 1:].split([1, 3], 1)
        x = (left * right).sum(2).unsqueeze(1).squeeze(1) + torch.arange(x.shape[3]).float()
        return self.head(x.topk(2).values.repeat(1, 1, 4)).log_softmax(1).square().mean()


@pytest.mark.parametrize("opset", [9, 10, 11, 12])
def test_an_export_for_an_old_opset_trains_like_pytorch(opset, tmp_path):
    model, path = Segmenter(), tmp_path / "m.onnx"
    batches = [{"images": torch.randn(4, 2, 6, 6)} for _ in range(2)]
    names = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch", 3: "width"}}}
    example = (batches[0]["images"],)
    torch.onnx.export(copy.deepcopy(model), example, path, opset_version=opset, **names, **TRACING)
    program = autopar.from_onnx(path, dims={"batch": 4, "width": 6})
    # The export has moved the running statistics of its copy.
    model.load_state_dict(program.weights(), strict=False)
    assert_trains_like_pytorch(model, batches, program)


def test_an_export_with_fake_quantization_trains_like_pytorch(tmp_path):
    def loss(x, w, b):
        scales, origins = torch.tensor([2**-7, 2**-6]), torch.zeros(2, dtype=torch.int32)
        hidden = torch.fake_quantize_per_tensor_affine(x + b, 2**-6, 64, 0, 127)
        matrix = torch.fake_quantize_per_channel_affine(w, scales, origins, 1, -128, 127)
        return (hidden @ matrix).square().mean()

    model = models.Expression(loss, w=torch.randn(8, 2), b=torch.randn(8))
    batches, path = [{"x": torch.randn(4, 8)} for _ in range(2)], tmp_path / "m.onnx"
    forward = model.forward
    model.forward = lambda x: forward(x=x)
    torch.onnx.export(model, (batches[0]["x"],), path, input_names=["x"], **TRACING)
    del model.forward
    actual = train(autopar.from_onnx(path), batches, mesh="dp=2")
    assert_same_training(model, actual, train_in_pytorch(model, batches))


@pytest.mark.parametrize(
    "loss",
    [lambda w, x: (w * (w * x).detach()).sum(), lambda w, x: ((h := w * x) * h.detach()).sum()],
)
def test_a_detach_stops_the_gradient_or_is_missed(loss, tmp_path):
    model = models.Expression(loss, w=torch.tensor([1.0, 2]))
    batches, path = [{"x": torch.ones(2)}], tmp_path / "m.onnx"
    export(model, batches[0], path, optimize=False, output_names=["loss"])
    actual = train(autopar.from_onnx(path), batches)
    assert_same_training(model, actual, train_in_pytorch(model, batches))
    export(model, batches[0], path, output_names=["loss"])
    with pytest.warns(autopar.OnnxWarning, match=r"removed a detach\(\).*optimize=False"):
        autopar.from_onnx(path)
