"""The ONNX ops that are formulas of their own have PyTorch's gradients, and divide the batch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper, parser

import autopar
from onnx_cases import integers, real
from onnx_graphs import Op, build, load

BATCH = 4
IMAGES, GRID, ROWS = real(BATCH, 2, 4, 5), real(BATCH, 3, 2, 2) * 0.8, real(BATCH, 7)
HEADS, TOKENS = real(BATCH, 2, 3, 4), real(BATCH, 3, 2)
TARGETS, CHOICES = integers(BATCH, 7, low=0, high=4), integers(BATCH, 2, low=0, high=3)
MATRICES, FILTER = real(3, 7, 5), real(3, 2, 2, 2)
STEP = parser.parse_graph("g (h, x) => (next) { sum = Add (h, x) next = Tanh (sum) }")


def sampled(mode, padding, aligns):
    op = Op("GridSample", IMAGES, GRID, mode=mode, padding_mode=padding, align_corners=int(aligns))
    name = mode if mode == "nearest" else f"bi{mode}"
    return op, lambda x, grid: F.grid_sample(x, grid, name, padding, aligns)


def scattered(reduction, name):
    # Zeros tie.
    op = Op(
        "ScatterElements", ROWS, TARGETS, Op("Relu", real(BATCH, 7)), axis=1, reduction=reduction
    )
    return op, lambda x, at, updates: x.scatter_reduce(1, at, updates.relu(), name)


def capped(query, key, value):
    return (((query @ key.mT / 2 / 0.7).tanh() * 0.7).softmax(-1)) @ value


def linear_attention(query, key, value):
    return (query @ key.mT).tril() @ value / 2**0.5


def recur(h, x):
    for column in x.unbind(1):
        h = (h + column).tanh()
    return h


def deformed(x, offsets):
    """Each of the window's elements samples the image at its own places."""
    rows, columns = torch.meshgrid(torch.arange(3), torch.arange(4), indexing="ij")
    total = 0
    for tap, (down, right) in enumerate(offsets.unflatten(1, (4, 2)).permute(1, 2, 0, 3, 4)):
        places = (columns + tap % 2 + right) / 2 - 1, (rows + tap // 2 + down) / 1.5 - 1
        samples = F.grid_sample(x, torch.stack(places, -1), align_corners=True)
        total += torch.einsum("bchw,oc->bohw", samples, torch.tensor(FILTER).flatten(2)[..., tap])
    return total


POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}
EVEN = real(BATCH, 2, 4, 4)

# Each function takes the arrays of its node in their order.
CASES = {
    "grid_zeros": sampled("linear", "zeros", False),
    "grid_border": sampled("linear", "border", True),
    "grid_reflection": sampled("cubic", "reflection", False),
    "grid_cubic_border": sampled("cubic", "border", True),
    "grid_nearest": sampled("nearest", "reflection", True),
    "affine": (
        Op("AffineGrid", real(BATCH, 2, 3), [BATCH, 1, 3, 2]),
        lambda theta: F.affine_grid(theta, [BATCH, 1, 3, 2], align_corners=False),
    ),
    "deform": (Op("DeformConv", IMAGES, FILTER.tolist(), real(BATCH, 8, 3, 4)), deformed),
    "fold": (
        Op("Col2Im", real(BATCH, 8, 12), [3, 4], [2, 2], pads=[1, 0, 1, 0]),
        lambda x: F.fold(x, (3, 4), 2, padding=(1, 0)),
    ),
    "unpool": (
        Op(
            "MaxUnpool",
            Op("MaxPool", EVEN, **POOL),
            Op("MaxPool", EVEN, outputs=2, taken=1, **POOL),
            **POOL,
        ),
        lambda x, y: F.max_unpool2d(
            F.max_pool2d(x, 2), F.max_pool2d(y, 2, return_indices=True)[1], 2
        ),
    ),
    "lp_pool": (Op("LpPool", IMAGES, **POOL), lambda x: F.lp_pool2d(x, 2, 2)),
    "antialias": (
        Op(
            "Resize",
            IMAGES,
            None,
            None,
            [2, 3],
            axes=[2, 3],
            mode="linear",
            antialias=1,
            exclude_outside=1,
        ),
        lambda x: F.interpolate(x, (2, 3), mode="bilinear", antialias=True),
    ),
    "scatter_max": scattered("max", "amax"),
    "scatter_min": scattered("min", "amin"),
    "scatter_mul": scattered("mul", "prod"),
    "scatter_mean": scattered("mean", "mean"),
    "cumprod": (Op("CumProd", ROWS, 1), lambda x: x.cumprod(1)),
    "logcumsumexp": (Op("LogCumSumExp", ROWS, axis=1), lambda x: x.logcumsumexp(1)),
    "log_softmax": (Op("LogSoftmax", ROWS * 3), lambda x: x.log_softmax(1)),
    "stft": (
        Op("STFT", ROWS[..., None], 2, None, 4),
        lambda x: torch.view_as_real(torch.fft.rfft(x[..., 0].unfold(1, 4, 2))),
    ),
    "fake_quantize": (
        Op("DequantizeLinear", Op("QuantizeLinear", ROWS, 2**-8), 2**-8),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 2**-8, 0, 0, 255),
    ),
    "softcap": (Op("Attention", HEADS, HEADS / 2, -HEADS, softcap=0.7), capped),
    "linear_attention": (
        Op(
            "LinearAttention",
            TOKENS,
            -TOKENS,
            TOKENS + 1,
            q_num_heads=1,
            kv_num_heads=1,
            update_rule="linear",
        ),
        linear_attention,
    ),
    "grouped": (
        Op("GroupedMatMul", ROWS, MATRICES.tolist(), CHOICES),
        lambda x, at: torch.einsum("mk,mskn->msn", x, torch.tensor(MATRICES)[at]),
    ),
    "scan": (
        Op("Scan", real(BATCH, 2), TOKENS, body=STEP, num_scan_inputs=1, scan_input_axes=[1]),
        recur,
    ),
}


def with_weights(model, batch):
    """Multiplies each float input by a weight of ones, which all samples share."""
    names = [name for name, x in batch.items() if x.dtype == np.float32]
    for node in model.graph.node:
        node.input[:] = [f"{name}.scaled" if name in names else name for name in node.input]
    for name in names:
        ones = np.ones(batch[name].shape[1:], np.float32)
        model.graph.initializer.append(numpy_helper.from_array(ones, f"w.{name}"))
        model.graph.node.insert(0, helper.make_node("Mul", [name, f"w.{name}"], [f"{name}.scaled"]))
    return names


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_is_pytorchs_on_a_divided_batch(case, tmp_path):
    op, function = CASES[case]
    model, batch = build({"y": op})
    names = with_weights(model, batch)
    batch = {name: torch.tensor(x) for name, x in batch.items()}
    weights = {name: torch.ones(batch[name].shape[1:], requires_grad=True) for name in names}
    result = function(*(x * weights.get(name, 1) for name, x in batch.items()))
    labels = torch.randn_like(result)
    loss = F.mse_loss(result, labels)
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)

    program = load(model, tmp_path, loss="mse", trainable="w.*")
    strategy = {"mesh": "dp=2", "micro_batches": 2, "optimizer": {"type": "sgd", "lr": 1.0}}
    compiled = autopar.compile(program, strategy)
    with autopar.Trainer(compiled, program.weights()) as trainer:
        assert trainer.step(batch | {"labels": labels})["loss"] == pytest.approx(
            loss.item(), rel=1e-5
        )
        state = trainer.state_dict()
    for name, gradient in zip(names, gradients, strict=True):
        torch.testing.assert_close(1 - state[f"w.{name}"], gradient)
    # Only the gradients and the loss cross between the ranks, so neither has the other's samples.
    for rank in compiled.report()["programs"]:
        assert {each["kind"] for each in rank["collectives"]} == {"all_reduce"}
