"""GPU kernels, lowered for the host and run by the driver's double, against the CPU's."""

import pytest
import torch
import torch.nn.functional as F

import autopar
from models import Expression
from training import assert_same_training, train

pytestmark = pytest.mark.usefixtures("doubles")


def draw(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, generator=generator).to(dtype)


def attend(q, k, v, **options):
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads, **options).sin().sum()


def qkv(length, width=8, dtype=torch.float64):
    qkv = draw(3, 2, length, 2, width, dtype=dtype)
    return dict(zip("qkv", qkv.clone(), strict=True))


IDS = torch.randint(50, (3000,), generator=torch.Generator().manual_seed(0))
# Sizes at which a launch is planned otherwise: by threads, warps, blocks, and in two stages.
CASES = {
    "short rows": (lambda a: a.softmax(1).square().sum(), {"a": draw(301, 5)}),
    "rows of a warp": (lambda a: F.layer_norm(a, [96]).sin().sum(), {"a": draw(37, 96)}),
    "rows of a block": (lambda a: a.log_softmax(1).sin().sum(), {"a": draw(3, 4099)}),
    "few long rows": (lambda a: a.softmax(1).square().sum() * 99, {"a": draw(2, 70000)}),
    "columns": (lambda a, b: (a + b).sin().sum(), {"a": draw(3001, 12), "b": draw(12)}),
    "middle": (lambda a: a.amax(1).sin().sum(), {"a": draw(3, 700, 10)}),
    "transpose": (lambda a, b: (a.T * b).sin().sum(), {"a": draw(33, 70), "b": draw(70, 33)}),
    "scan": (lambda a: (a.cumsum(1) + a.cumsum(0)).sin().sum(), {"a": draw(40, 300)}),
    "scatter": (lambda a: (a[IDS].sin() * IDS[:, None]).sum(), {"a": draw(50, 6)}),
    "bias": (
        lambda a, b, c: F.linear(a, b, c).sin().sum(),
        {"a": draw(3, 5, 7), "b": draw(9, 7), "c": draw(9)},
    ),
    "causal blocks": (lambda q, k, v: attend(q, k, v, is_causal=True), qkv(300, 4)),
    "attention's dropout": (lambda q, k, v: attend(q, k, v, dropout_p=0.3), qkv(19)),
    "attention's bias": (
        lambda q, k, v, b: attend(q, k, v, attn_mask=b),
        {**qkv(260, 2), "b": draw(1, 2, 260, 260)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_kernels_train_like_the_cpus(case, monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    function, parameters = CASES[case]
    model, batches = Expression(function, **parameters), [{}, {}]
    assert_same_training(model, train(model, batches, target="cuda"), train(model, batches))


def test_dropout_draws_the_cpus_bits():
    model = Expression(lambda a: F.dropout(a, 0.5).sum(), a=torch.zeros(33, 129))
    on_gpu, on_cpu = (
        train(model, [{}] * 3, target=target).state["a"] for target in ("cuda", "cpu")
    )
    assert on_cpu.unique().numel() == 4
    assert torch.equal(on_gpu, on_cpu)


def test_a_scatter_adds_in_the_cpus_order():
    terms = draw(3000, 8, dtype=torch.float32).tan()
    model = Expression(lambda a, ids: (a[ids] * terms).sum(), a=torch.zeros(50, 8))
    states = [train(model, [{"ids": IDS}], target=target).state["a"] for target in ("cuda", "cpu")]
    assert torch.equal(*states)


def test_a_bad_index_is_refused():
    model = Expression(lambda a, ids: a[ids].sum(), a=torch.zeros(5, 8))
    with pytest.raises(autopar.Error, match=r"'ids' gives the index 7"):
        train(model, [{"ids": torch.tensor([1, 7])}], target="cuda")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_causal", [False, True])
def test_cudnn_stands_in_for_blockwise_attention(dtype, is_causal, doubles, monkeypatch, capfd):
    def function(q, k, v):
        return attend(q.to(dtype), k.to(dtype), v.to(dtype), is_causal=is_causal).float()

    model = Expression(function, **qkv(24, 16, torch.float32))
    before = doubles.count("cudnnBackendExecute")
    fused = train(model, [{}], target="cuda").state
    # Forward and gradient each run at start-up and in the step.
    assert doubles.count("cudnnBackendExecute") - before == 4
    assert capfd.readouterr().err == ""
    monkeypatch.setenv("AUTOPAR_CUDNN", "0")
    blockwise = train(model, [{}], target="cuda").state
    assert doubles.count("cudnnBackendExecute") - before == 4
    for state in fused, blockwise:
        torch.testing.assert_close(
            state, train(model, [{}]).state, rtol=0, atol=torch.finfo(dtype).eps
        )
