"""What from_torch makes of a model. These tests need no compiler."""

import collections
import copy
import dataclasses
import gc
import inspect
import itertools
import re
import tracemalloc
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode

import autopar
import models
from models import Expression

X = {"x": torch.ones(2, 3)}


def entries(program):
    return dict(re.findall(r"ap\.entry @(\w+) \{\n(.*?)\n  \}", str(program), re.DOTALL))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_every_entry_of_the_state_dict_is_a_global():
    model = Expression(lambda x, w: (x * w).sum(), w=torch.ones(3), unused=torch.ones(1))
    model.twin = model.w
    model.frozen = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16), requires_grad=False)
    model.register_buffer("count", torch.tensor(0))
    model.register_buffer("scratch", torch.ones(5), persistent=False)
    assert re.findall(r"ap\.global (.*)", str(autopar.from_torch(model, X))) == [
        'parameter @w : tensor<3xf32> {has_gradient, names = ["w", "twin"]}',
        "parameter @unused : tensor<1xf32>",
        "frozen @frozen : tensor<2xbf16>",
        "buffer @count : tensor<i64>",
        "input @x : tensor<2x3xf32>",
    ]


def test_the_model_and_the_random_state_are_left_alone():
    model = models.gpt2(dropout=0.1, layers=1)
    model.transformer.drop.eval()
    modes = [module.training for module in model.modules()]
    parameters, state = list(model.parameters()), copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    autopar.from_torch(model, models.token_batches()[0])
    assert [module.training for module in model.modules()] == modes
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_train_keeps_the_modes_that_the_model_has():
    model = Expression(lambda x, on, off: (on(x) + on(x) + off(x)).sum())
    model.on, model.off = torch.nn.Dropout(0.25), torch.nn.Dropout(0.5).eval()
    bodies = entries(autopar.from_torch(model, X))
    assert re.findall(r"ap\.dropout .*\{(.*)\}", bodies["train"]) == [
        "id = 0, rate = 0.25",
        "id = 1, rate = 0.25",
    ]
    assert "ap.dropout" not in bodies["evaluate"]
    assert "ap.dropout" not in str(autopar.from_torch(model.eval(), X))


def test_an_op_has_its_module_and_the_innermost_line_of_user_code():
    def helper(layer, x):
        with torch.no_grad():
            x = x.cos()
        return layer(x).sum()

    model = torch.nn.Sequential(Expression(helper))
    model[0].layer = torch.nn.Linear(3, 4)
    text = str(autopar.from_torch(model, X, loss=lambda model, batch: model[0](**batch)))
    for op, module, source in [("cos", "0", "x.cos()"), ("linear", "0.layer", "layer(x)")]:
        (alias,) = set(re.findall(rf"ap\.{op} .* loc\((#\w+)\)", text))
        assert f'{alias} = loc("{module}"("{__file__}":{line_of(helper, source)}:0))' in text


def test_every_op_is_used():
    program = autopar.from_torch(models.llama(layers=1), models.token_batches(masked=True)[0])
    for body in entries(program).values():
        assert min(collections.Counter(re.findall(r"%\d+", body)).values()) >= 2


def test_an_unsupported_op_does_not_matter_if_nothing_needs_it():
    model = Expression(lambda x: {"loss": x.sum(), "metric": x.igamma(x)[x > 0]})
    assert re.findall(r'ap\.output "(\w+)"', str(autopar.from_torch(model, X))) == ["loss"] * 2


def test_the_callers_gradient_mode_does_not_matter():
    model = Expression(lambda x, w: (x * w * w.detach()).sum(), w=torch.ones(3))
    expected = str(autopar.from_torch(model, X))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert str(autopar.from_torch(model, X)) == expected


def test_one_tensor_under_two_names_is_two_inputs():
    model = Expression(lambda x, y: (x - y).sum())
    body = entries(autopar.from_torch(model, {"x": X["x"], "y": X["x"]}))["train"]
    assert re.findall(r"ap\.read @(\w+)", body) == ["x", "y"]


@dataclasses.dataclass
class Prediction:
    mean: torch.Tensor
    note: str = "not a tensor"


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: x.sum().reshape(1), ["loss"]),
        (lambda x: (x.sum(), x), ["loss"]),
        (lambda x: {"loss": x.sum(), "logits": x}, ["loss"]),
        (lambda x: x * 2, ["output"]),
        (lambda x: (x, x * 2), ["output.0", "output.1"]),
        (lambda x: {"loss": None, "logits": x, "hidden": [x * 2]}, ["logits", "hidden.0"]),
        (lambda x: Prediction(x * 2), ["mean"]),
    ],
)
def test_outputs_are_named(function, names):
    body = entries(autopar.from_torch(Expression(function), X))["evaluate"]
    assert re.findall(r'ap\.output "(.*?)"', body) == names


def test_all_unsupported_ops_are_listed_with_their_places():
    def unusual(x):
        bessel = torch.special.bessel_y0(x)
        return (bessel.igamma(x) + (x * 1j).sin().real).sum()

    model = torch.nn.ModuleDict({"inner": Expression(unusual)})
    with pytest.raises(autopar.Error) as refusal:
        autopar.from_torch(model, X, loss=lambda model, batch: model.inner(**batch))
    _, *lines = str(refusal.value).splitlines()
    assert len(lines) == 3
    for line, op in zip(lines, ["bessel_y0", "igamma", "sin"], strict=True):
        assert f"{__file__}:{line_of(unusual, op)}, in module 'inner'" in line
        assert op in line


def test_a_buffer_cannot_change_its_shape():
    model = torch.nn.Module()
    model.register_buffer("history", torch.zeros(1, 3))

    def remember(model, batch):
        model.history = torch.cat([model.history, batch["x"]])
        return model.history.sum()

    with pytest.raises(autopar.Error, match=r"'history'.*shape"):
        autopar.from_torch(model, X, loss=remember)
    assert model.history.shape == (1, 3)


def test_a_module_may_be_converted_only_to_what_it_is():
    model = Expression(lambda x, layer: layer.to(x.dtype)(x).sum())
    model.layer = torch.nn.Linear(3, 1)
    assert "ap.linear" in str(autopar.from_torch(model, X))
    model.function = lambda x, layer: layer.double()(x.double()).sum()
    with pytest.raises(autopar.Error, match=r"test_import\.py:\d+.*converts 'layer\.weight'"):
        autopar.from_torch(model, X)
    assert model.layer.weight.dtype == torch.float32
    assert model.double().layer.weight.dtype == torch.float64


def _written_through_a_view(x):
    total = torch.zeros(2)
    total[:1].add_(x.sum())
    return x.sum() if total.sum() > 0 else x.mean()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.sum() if x.sum() > 0 else x.mean(), "control flow"),
        (_written_through_a_view, "control flow"),
        (lambda x: x.sum() if torch.randn(3).sum() > 0 else x.mean(), "control flow"),
        (lambda x: x.sum() if torch.equal(x, x * x) else x.mean(), "control flow"),
        (lambda x: x[x > 0].sum(), "depends on the data"),
        (lambda x: x.sum() * x.max().item(), "depends on the data"),
        (
            lambda x: F.cross_entropy(x[x[:, 0] > 0], x[x[:, 0] > 0, 0].long()),
            "(depends on the data|shapes depend on the values)",
        ),
        (lambda x: torch.cond(x.sum() > 0, torch.sum, torch.mean, (x,)), "control flow"),
        (lambda x: x.sum() * x.numpy().max(), "NumPy.*depends on the data"),
        (lambda x: (x @ x).sum(), "cannot trace"),
        (lambda x, w: (x.double() @ w).sum(), "matmul.*float64 and torch.float32"),
        (lambda x: x[:0].sum(), "empty"),
        (lambda x: x.to(torch.float8_e5m2).float().sum(), "float8_e5m2"),
        (lambda x, w: F.embedding(x.long(), w[None], scale_grad_by_freq=True).sum(), "by_freq"),
        (lambda x: x[:, :2].as_strided((2, 2), (1, 1)).sum(), "as_strided"),
        (lambda x, w: w.as_strided_scatter(x[0, :2], [2], [1]).sum(), "gradient.*is wrong.*clone"),
        (lambda x: x.polygamma(21).sum(), "polygamma.*above 20"),
        (lambda x: torch.segment_reduce(x, "max", lengths=x[0].long()), "use scatter_reduce"),
        (lambda x: torch.linalg.cholesky(x @ x.T).sum(), "cholesky.*not supported"),
        (lambda x: x * 1j, "'output' is complex"),
        (lambda x: x.histc(3).sum(), "histc.*range"),
        (lambda x: F.conv1d(x.long(), x.long()[None]).float().sum(), "convolution.*integers"),
        (lambda x, scratch: scratch.add_(x[0]).sum(), "'scratch'.*persistent"),
    ],
)
def test_a_refusal_names_the_cause_and_the_line(function, cause):
    model = Expression(function, w=torch.ones(3))
    model.register_buffer("scratch", torch.zeros(3), persistent=False)
    with pytest.raises(autopar.Error, match=rf"test_import\.py:\d+.*{cause}"):
        autopar.from_torch(model, X)
    assert model.training
    assert model.w.tolist() == [1, 1, 1]
    assert model.scratch.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("model", "batch", "loss", "message"),
    [
        (torch.sum, X, None, "torch.nn.Module"),
        (models.Regression(), [X["x"]], None, "batch must map"),
        (models.Regression(), {"x": [1.0]}, None, "'x'.*list"),
        (models.Regression(), {"x": torch.ones(0, 4)}, None, "'x'.*empty"),
        (models.Regression(), {"x": torch.ones(2, dtype=torch.complex64)}, None, "'x'.*complex64"),
        (models.Regression(), {"x": torch.eye(4).to_sparse()}, None, "'x'.*dense"),
        (models.Regression(), X, None, "missing.*'y'"),
        (models.Regression(), X, "mse", "loss must be a function"),
        (models.Regression(), X, lambda model, batch: batch["x"], r"\[2, 3\].*scalar"),
        (models.Regression(), X, lambda model, batch: 1.0, "float, not a tensor"),
        (models.Regression(), X, lambda model, batch: batch["x"].argmax(), "floating-point"),
        (Expression(lambda x: {"loss": x}), X, None, r"\[2, 3\].*scalar"),
        (Expression(lambda x: None), X, None, "no tensor"),
        (torch.nn.LazyLinear(2), X, None, "'weight'.*no shape"),
    ],
)
def test_bad_arguments_are_named(model, batch, loss, message):
    with pytest.raises(autopar.Error, match=message):
        autopar.from_torch(model, batch, loss=loss)


def test_hooks_that_a_model_adds_as_it_runs_are_not_left_behind():
    class Lazy(torch.nn.Linear):
        is_hooked = False

        def forward(self, x):
            if not self.is_hooked:
                self.is_hooked = True
                self.child.register_forward_hook(lambda _module, _inputs, y: 2 * y)
            return self.child(super().forward(x)).sum()

    model, batch = Lazy(3, 3), {"x": torch.ones(2, 3)}
    model.child = torch.nn.Tanh()
    compiled = autopar.compile(autopar.from_torch(model, batch))
    assert not model.child._forward_hooks
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        assert trainer.evaluate(batch)["loss"] == pytest.approx(model(**batch).item(), rel=1e-5)


def test_a_large_constant_is_held_once_as_text():
    table = torch.randn(3, 1_000_000).T
    model = Expression(lambda x, w: (table @ (w * x).T).sum(), w=torch.ones(3))
    autopar.from_torch(Expression(lambda x: x.sum()), X)
    tracemalloc.start()
    try:
        text = bytes(autopar.from_torch(model, X))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * len(text)
    (digits,) = re.findall(rb'dense<"0x(\w+)"> : tensor<1000000x3xf32>', text)
    assert bytes.fromhex(digits.decode()) == table.numpy().tobytes()


def test_large_constants_that_differ_between_runs_are_refused():
    numbers = itertools.count()
    model = Expression(lambda x: x.sum() * torch.tensor([*range(999), next(numbers)]).sum())
    with pytest.raises(autopar.Error, match="another program each time"):
        autopar.from_torch(model, X)


def test_the_shapes_of_equal_layers_are_inferred_once():
    def count_inferences(layers):
        model = models.llama(layers=layers)
        original = FakeTensorMode.dispatch
        with mock.patch.object(
            FakeTensorMode, "dispatch", autospec=True, side_effect=original
        ) as spy:
            autopar.from_torch(model, models.token_batches(masked=True)[0])
        return spy.call_count

    assert 0 < count_inferences(4) < 1.2 * count_inferences(2)
    assert gc.isenabled()
