"""Paddle's layers and models give Paddle's own values and gradients, from both formats."""

import numpy as np
import pytest
import torch

import autopar
from paddle_programs import Pir, assert_trains_like_paddle, saved, step

pytestmark = pytest.mark.filterwarnings("error::autopar.PaddleWarning")
FAMILIES = [
    ["activations", "arithmetic", "reductions", "fused"],
    ["shapes", "windows"],
    ["norms", "norms_training", "losses", "sequences", "flow"],
]


@pytest.mark.parametrize("version", [3, 2])
@pytest.mark.parametrize("names", FAMILIES, ids="-".join)
def test_layers_and_functions(names, version, tmp_path):
    saved(tmp_path, version, *names)
    for name in names:
        assert_trains_like_paddle(tmp_path / name)


@pytest.mark.parametrize("version", [3, 2])
def test_transformers_are_divided_among_ranks(version, tmp_path):
    saved(tmp_path, version, "llama", "bert")
    for name in ("llama", "bert"):
        (serial,) = assert_trains_like_paddle(tmp_path / name)["programs"]
        report = assert_trains_like_paddle(tmp_path / name, mesh="dp=2,pp=2,tp=2", micro_batches=2)
        assert max(own["flops"] for own in report["programs"]) < serial["flops"] / 5
        assert (
            max(own["parameter_bytes"] for own in report["programs"])
            < serial["parameter_bytes"] / 2
        )


def test_models_of_the_vision_zoo(tmp_path):
    saved(tmp_path, 3, "LeNet", "resnet18")
    assert_trains_like_paddle(tmp_path / "LeNet", mesh="dp=2")
    assert_trains_like_paddle(tmp_path / "resnet18")


# A wheel for CPUs cannot even save the ops below, so they are written by hand.

HEADS, ONE_HEAD = (2, 3, 2, 4), (2, 3, 1, 4)
CAUSAL = torch.ones(3, 3).tril().bool()
QUERY = torch.arange(3)[:, None]
POSITIONS = torch.tensor([[0, 3, 1], [2, 2, 4]])
FLASH = {"dropout": 0.0, "return_softmax": False, "is_test": True, "rng_name": ""}


def attend(q, k, v, mask=None, scale=None):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    mixed = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, mask, scale=scale, enable_gqa=True
    )
    return mixed.transpose(1, 2)


def bounds(*columns):
    return torch.tensor(columns, dtype=torch.int32).T.expand(2, 1, 3, -1).contiguous()


def rotate_neighbours(x):
    angles = torch.outer(torch.arange(3.0), 100 ** (-torch.arange(0, 4, 2) / 4))[:, None]
    pairs = torch.view_as_complex(x.unflatten(-1, (2, 2))) * torch.exp(1j * angles)
    return torch.view_as_real(pairs).flatten(-2)


def rotate_halves(x, sin, cos, positions):
    sin, cos = (table.detach()[positions][:, :, None] for table in (sin, cos))
    return x * cos + torch.cat([-x[..., 2:], x[..., :2]], -1) * sin


def rms_norm(x, weight):
    return torch.nn.functional.rms_norm(x, [4], weight, 1e-3)


GPU_OPS = [
    (
        "flash_attn",
        [HEADS, ONE_HEAD, ONE_HEAD],
        FLASH | {"causal": True},
        lambda *x: attend(*x, CAUSAL),
    ),
    (
        "flash_attn",
        [HEADS, HEADS, HEADS, None, (2, 1, 3, 3)],
        FLASH,
        lambda *x: attend(*x[:3], x[3].detach()),
    ),
    ("flash_attn_qkvpacked", [(2, 3, 3, 2, 4)], FLASH, lambda x: attend(*x.unbind(2))),
    (
        "flashmask_attention",
        [HEADS, HEADS, HEADS, bounds([2, 2, 3])],
        FLASH | {"causal": True},
        lambda *x: attend(*x[:3], CAUSAL & (torch.tensor([2, 2, 3]) > QUERY)),
    ),
    (
        "flashmask_attention",
        [HEADS, HEADS, HEADS, bounds([2, 2, 3], [0, 0, 2])],
        FLASH,
        lambda *x: attend(*x[:3], torch.block_diag(torch.ones(2, 2), torch.ones(1, 1)).bool()),
    ),
    (
        "memory_efficient_attention",
        [HEADS, HEADS, HEADS, (2, 2, 3, 3)],
        {"causal": False, "dropout_p": 0.0, "scale": 0.3},
        lambda *x: attend(*x, scale=0.3),
    ),
    ("fused_rotary_position_embedding", [HEADS], {"rotary_emb_base": 100.0}, rotate_neighbours),
    (
        "fused_rotary_position_embedding",
        [HEADS, None, None, (5, 4), (5, 4), POSITIONS],
        {"use_neox_rotary_style": False},
        rotate_halves,
    ),
    ("rms_norm", [HEADS, (4,)], {"normalized_shape": [4], "epsilon": 1e-3}, rms_norm),
    ("fused_rms_norm_ext", [HEADS, (4,)], {"epsilon": 1e-3}, rms_norm),
    (
        "fused_dropout_add",
        [HEADS, HEADS],
        {"p": 0.25, "mode": "downscale_in_infer"},
        lambda x, y: 0.75 * x + y,
    ),
    ("fused_softmax_mask", [HEADS, ONE_HEAD], {}, lambda x, mask: (x + mask.detach()).softmax(-1)),
]


def test_the_fused_ops_of_gpu_wheels(tmp_path):
    pir, weights, batch, terms, expected = Pir(), {}, {}, [], 0

    def add(name, given):
        if isinstance(given, torch.Tensor):
            batch[name] = given
            return pir.data(name, given.shape, str(given.dtype).removeprefix("torch.")), given
        weights[name] = torch.randn(given, requires_grad=True)
        return pir.weight(name, given), weights[name]

    for number, (op, operands, attributes, formula) in enumerate(GPU_OPS):
        pairs = [
            (0, None) if x is None else add(f"{op}{number}.{i}", x) for i, x in enumerate(operands)
        ]
        result = formula(*(tensor for _, tensor in pairs if tensor is not None))
        value = pir.op(op, *(value for value, _ in pairs), **attributes)
        probe, factor = add(f"{op}{number}.result", tuple(result.shape))
        terms.append(pir.op("sum", pir.op("multiply", value, probe)))
        expected += (result * factor).sum()
    pir.op("add_n", pir.op("0.combine", *terms))
    expected.backward()

    program = autopar.from_paddle(pir.save(tmp_path / "fused.json"), training=False)
    loss, state, _ = step(program, batch, {name: x.detach() for name, x in weights.items()})
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    for name, x in weights.items():
        gradient = 0 if x.grad is None else x.grad
        np.testing.assert_allclose(x.detach() - state[name], gradient, atol=1e-5, err_msg=name)
