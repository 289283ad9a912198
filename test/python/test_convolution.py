"""Convolutions at sizes that reach the libraries' own kernels, on threads and on the doubles."""

import functools
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autopar
from models import Expression
from training import assert_same_training, assert_trains_like_pytorch, train, train_in_pytorch

SEEDS = range(int(os.environ.get("AUTOPAR_TEST_CASES", "8")))


def draw_convolution(seed, widths, lengths, dtype=torch.float32):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    rank, groups, transposed = choose([1, 2, 2, 3]), choose([1, 1, 2, 5]), choose([False, True])

    def each(choices):
        return [choose(choices) for _ in range(rank)]

    window, stride, dilation = each([1, 2, 3, 3, 4]), each([1, 1, 2, 3]), each([1, 1, 2])
    padding, inputs, outputs = each([0, 1, 1, 2]), choose(widths), choose(widths)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    shape = [groups * outputs, inputs]
    if transposed:
        shape = [groups * inputs, outputs]
        options["output_padding"] = [
            choose(range(max(pair))) for pair in zip(stride, dilation, strict=True)
        ]
    convolve = functools.partial(getattr(F, f"conv{'_transpose' * transposed}{rank}d"), **options)
    x = torch.randn(3, groups * inputs, *each(lengths if rank < 3 else [7]), dtype=dtype)
    w = torch.randn(*shape, *window, dtype=dtype)
    return Expression(
        lambda x, w: convolve(x, w / w[0].numel() ** 0.5).sin().square().mean() * 100, x=x, w=w
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_any_geometry_trains_like_pytorch(seed, monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    monkeypatch.setenv("AUTOPAR_THREADS", "3")
    assert_trains_like_pytorch(draw_convolution(seed, [1, 3, 16, 40], [7, 12, 29]), [{}])


@pytest.mark.parametrize(
    ("channels", "filters", "size", "padding"),
    [(32, 35, (19, 22), 1), (43, 32, (21, 16), (0, 2)), (64, 64, (30, 30), 1)],
)
def test_winograds_method_trains_like_pytorch(channels, filters, size, padding, monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    monkeypatch.setenv("AUTOPAR_THREADS", "2")
    torch.manual_seed(0)
    model = Expression(
        lambda x, w: F.conv2d(x, w / 17, padding=padding).sin().square().mean() * 100,
        x=torch.randn(4, channels, *size),
        w=torch.randn(filters, channels, 3, 3),
    )
    assert_trains_like_pytorch(model, [{}])


@pytest.mark.parametrize("seed", SEEDS)
def test_bf16_operands_give_what_widened_ones_do(seed, monkeypatch):
    """Both round the same tensors, so only the order of the sums differs."""
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    monkeypatch.setenv("AUTOPAR_THREADS", "3")
    model = draw_convolution(seed, [1, 3, 16, 40], [7, 12, 29])
    program, states = autopar.from_torch(model, {}), []
    for setting in "01":
        monkeypatch.setenv("AUTOPAR_BF16", setting)
        states.append(train(model, [{}], program=program, amp={}).state)
    for name, start in model.state_dict().items():
        widened, kept = (state[name] - start for state in states)
        assert (kept - widened).abs().max() <= widened.abs().max() * 2**-6


@pytest.mark.usefixtures("doubles")
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_any_geometry_trains_like_pytorch_through_cudnn(seed):
    model = draw_convolution(seed, [1, 3], [7, 8], torch.float64 if seed % 4 else torch.float32)
    assert_trains_like_pytorch(model, [{}], target="cuda")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1, bias=False),
            nn.BatchNorm2d(6),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(6, 9, 3, groups=3),
            nn.AvgPool2d(2),
            nn.ConvTranspose2d(9, 5, 2, 2),
        )

    def forward(self, x):
        return self.layers(x).square().mean()


def network():
    torch.manual_seed(0)
    return Network(), [{"x": torch.randn(5, 3, 12, 11)} for _ in range(2)]


@pytest.mark.parametrize(
    "layouts",
    [
        {"layers.0.weight": "tp,_,_,_", "layers.4.weight": "tp,_,_,_"},
        {"layers.0.weight": "_,tp,_,_", "layers.6.weight": "tp,_,_,_"},
        {"layers.4.weight": "_,tp,_,_", "layers.6.weight": "_,tp,_,_"},
    ],
    ids=["filters and groups", "channels", "within groups"],
)
def test_splits_by_batch_and_channel(layouts):
    assert_trains_like_pytorch(*network(), mesh="dp=2,tp=2", layouts=layouts)


@pytest.mark.usefixtures("doubles")
def test_a_network_trains_on_a_gpu():
    model, batches = network()
    actual = train(model, batches, target="cuda")
    assert_same_training(model, actual, train_in_pytorch(model, batches))


@pytest.mark.usefixtures("doubles")
def test_f32_is_rounded_to_tf32_only_on_request():
    # 1 + 2^-12 is 1 in TF32.
    model = Expression(
        lambda x, w: F.conv1d(x, w).sum(),
        x=torch.full([1, 1, 1], 1 + 2**-12),
        w=torch.ones(1, 1, 1),
    )
    losses = [train(model, [{}], target="cuda", tf32=on).outputs[0]["loss"] for on in (False, True)]
    assert losses == [1 + 2**-12, 1]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_mixed_precision_rounds_the_operands_and_sums_in_f32(target, request):
    if target == "cuda":
        request.getfixturevalue("doubles")
    # In bf16, 1 + 2^-10 is 1, and a running sum of ones would stop at 256.
    x, w = torch.full([1, 1, 512], 1 + 2**-10), torch.ones(1, 1, 512)
    model = Expression(lambda x, w: F.conv1d(x, w).sum(), x=x, w=w)
    assert train(model, [{}], target=target, amp={"dtype": "bf16"}).outputs[0]["loss"] == 512


def test_flops_count_each_window():
    program = autopar.from_torch(nn.Conv2d(4, 6, 3, groups=2), {"input": torch.zeros(5, 4, 9, 9)})
    assert autopar.compile(program).report()["programs"][0]["flops"] == 2 * 5 * 6 * 7 * 7 * 2 * 9
