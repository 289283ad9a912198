"""A model's own backward pass may use the ATen ops that autograd's formulas use."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import autopar
from models import Expression
from op_cases.operands import OPERANDS

LABELS = torch.tensor([2, 0, 3])
# Each takes one of the operands, and has a backward op in its gradient.
FORWARD = {
    "activations": lambda kinks: sum(
        f(kinks) for f in (F.relu, F.gelu, F.silu, F.mish, F.elu, F.tanh, F.softplus)
    ),
    "shrinks": lambda kinks: F.hardshrink(kinks) + F.softshrink(kinks),
    "softmax": lambda x: x.softmax(0) + x.log_softmax(1) + x.sigmoid(),
    "views": lambda x: x[1:, ::2].sum() * x[2] * x.diagonal().sum(),
    "layer_norm": lambda x: F.layer_norm(x, [7], x[0], x[1]),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0], x[1], training=True),
    "losses": lambda cube: F.cross_entropy(cube[..., 0], LABELS) + F.mse_loss(cube[0], cube[1]),
    "masked_scatter": lambda x: x[:2].masked_scatter(OPERANDS["flags"], x),
    "average_pools": lambda volume: (
        F.avg_pool3d(volume, (2, 3, 2), 2, 1, ceil_mode=True).sum()
        * F.adaptive_avg_pool3d(volume, (3, 2, 2))
    ),
    "max_pools": lambda volume: F.max_pool3d(volume, 2, 1) * F.adaptive_max_pool3d(volume, 1),
    "adaptive_max_pool": lambda photo: F.adaptive_max_pool2d(photo, (3, 5)),
    "replication": lambda image: F.pad(image, (2, 1, 0, 3), "replicate"),
    "nearest": lambda volume: F.interpolate(volume, (3, 7, 2)),
    "nearest_exact": lambda image: F.interpolate(image, scale_factor=1.7, mode="nearest-exact"),
    "linear": lambda cube: F.interpolate(cube, 12, mode="linear", align_corners=True),
    "bilinear": lambda image: F.interpolate(image, scale_factor=(1.7, 0.9), mode="bilinear"),
    "bicubic": lambda image: F.interpolate(image, (4, 7), mode="bicubic"),
    "antialiased": lambda photo: F.interpolate(photo, (3, 5), mode="bilinear", antialias=True),
}


class Recorder(TorchDispatchMode):
    """Notes each call of a backward op."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if "_backward" in str(op):
            copies = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), arguments)
            self.calls.append((op, copies, options or {}))
        return op(*arguments, **(options or {}))


def _tensors(result):
    return [leaf for leaf in tree_leaves(result) if leaf is not None]


@pytest.fixture(scope="module")
def results():
    """For each case, the ops' results in autopar and in PyTorch."""
    calls = {}
    for name, forward in FORWARD.items():
        x = OPERANDS[forward.__code__.co_varnames[0]].clone().requires_grad_()
        loss = forward(x).sin().sum()
        with Recorder() as recorder:
            loss.backward()
        calls[name] = recorder.calls

    def replay(one):
        return {
            f"{name}.{number}.{place}": result
            for name in calls
            for number, (op, (gradient, *rest), options) in enumerate(calls[name])
            for place, result in enumerate(_tensors(op(gradient * one, *rest, **options)))
        }

    batch = {"one": torch.ones((), dtype=torch.float64)}
    program = autopar.from_torch(Expression(replay).eval(), batch)
    with autopar.Trainer(autopar.compile(program), {}) as trainer:
        return trainer.evaluate(batch), replay(**batch)


@pytest.mark.parametrize("name", FORWARD)
def test_backward_ops_give_pytorchs_values(name, results):
    actual, expected = (
        {key: value for key, value in result.items() if key.startswith(f"{name}.")}
        for result in results
    )
    assert expected
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-12)
