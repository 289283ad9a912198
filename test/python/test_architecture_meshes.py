"""BERT, T5, ViT and ResNet, unmodified, under every kind of strategy.

Every run takes the strategies that combine several kinds, and two single kinds that those
lack. AUTOPAR_ALL_ARCHITECTURES=1 takes all.
"""

import pytest
import torch

import autopar
from architectures import LARGEST_SHARE, build, imported, selected
from stack import most
from training import assert_same_training, train_in_pytorch

BLOCKS = {
    "bert": "bert.encoder.layer.*",
    "t5": "*coder.block.*",
    "vit": "vit.layers.*",
    "resnet": "resnet.encoder.stages.*",
}
TEXT = ("bert", "t5")


def kinds(name):
    # Batch norm cannot be split in time, and only text has a sequence among its inputs.
    parts = {"micro_batches": 1 if name == "resnet" else 3}
    recompute = {"recompute": {"modules": [BLOCKS[name]]}}
    strategies = {
        "serial": {},
        "dp": {"mesh": "dp=3"},
        "idle_ranks": {"mesh": "dp=7"},
        "tp": {"mesh": "tp=3"},
        "pp": {"mesh": "pp=3", **parts},
        "zero_bubble": {"mesh": "pp=2", "pipeline": {"schedule": "zb-h1"}, **parts},
        **{f"zero_{n}": {"mesh": "dp=3", "sharding": {"stage": n}} for n in (1, 2, 3)},
        "recompute": {"mesh": "dp=2", **recompute},
        "combined": {"mesh": "dp=2,pp=2,tp=2", "sharding": {"stage": 3}, **parts, **recompute},
    }
    if name in TEXT:
        strategies["sep"] = {"mesh": "sep=3"}
        for form in ("gather", "heads", "ring"):
            strategies[form] = {"mesh": "sep=2", "context_parallel": form}
        strategies["sequence_parallel"] = {"mesh": "tp=2", "sequence_parallel": True}
        strategies["combined"]["mesh"] += ",sep=2"
    return strategies


CASES = [(name, kind) for name in BLOCKS for kind in kinds(name)]
USUAL = [(name, "combined") for name in BLOCKS]
USUAL += [("bert", "sequence_parallel"), ("vit", "zero_bubble"), ("t5", "ring")]
# Why a pipeline leaves a stage more than its share of the FLOPs.
UNBALANCED = {("t5", "zero_bubble"): "a decoder block costs more than an encoder block"} | {
    ("resnet", kind): "the first convolution has 94% of the FLOPs"
    for kind in ("pp", "zero_bubble", "combined")
}


@pytest.mark.filterwarnings("ignore:.*take turns")
@pytest.mark.parametrize(("name", "kind"), selected(CASES, USUAL))
def test_trains_like_pytorch_and_each_axis_divides_the_flops(name, kind, request):
    case, strategy = imported(name), kinds(name)[kind]
    compiled = case.compile(**strategy)
    assert_same_training(case.model, case.run(compiled), train_in_pytorch(case.model, case.batches))
    serial = case.report(**{key: strategy[key] for key in strategy.keys() & {"recompute"}})
    share = LARGEST_SHARE ** strategy.get("mesh", "").count("=")
    if reason := UNBALANCED.get((name, kind)):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert most(compiled.report(), "flops") <= share * most(serial, "flops")


def _update(model, history):
    return torch.cat([(history.state[name] - p).flatten() for name, p in model.named_parameters()])


PRECISIONS = [(name, *amp) for name in BLOCKS for amp in [("bf16", "O2"), ("f16", "O1")]]


@pytest.mark.parametrize(
    ("name", "dtype", "level"),
    selected(PRECISIONS, [("t5", "bf16", "O2"), ("resnet", "f16", "O1")]),
)
def test_mixed_precision_errs_no_more_than_pytorch_in_16_bits(name, dtype, level):
    case = imported(name)
    model, batch = case.model, case.batches[0]
    amp = {"dtype": dtype, "level": level} | ({"init_loss_scaling": 64} if dtype == "f16" else {})
    actual = case.train([batch], mesh="dp=2,tp=2", amp=amp)
    exact = train_in_pytorch(model, [batch])
    low = {"bf16": torch.bfloat16, "f16": torch.float16}[dtype]
    with torch.autocast("cpu", low):
        rounded = train_in_pytorch(model, [batch])
    loss = actual.outputs[0]["loss"]
    assert loss == pytest.approx(exact.outputs[0]["loss"], rel=torch.finfo(low).eps)
    ours, theirs = ((_update(model, h) - _update(model, exact)).norm() for h in (actual, rounded))
    assert theirs / 10 < ours < 2 * theirs


def test_evaluate_uses_the_running_statistics_of_batch_norm():
    trained, batches = build("resnet")
    with autopar.Trainer(imported("resnet").compile(mesh="dp=2"), trained.state_dict()) as trainer:
        trainer.step(batches[0])
        loss = trainer.evaluate(batches[1])["loss"]
        trained.load_state_dict(trainer.state_dict())
    assert loss == pytest.approx(trained.eval()(**batches[1]).loss.item(), rel=1e-5)
    assert {b.item() for name, b in trained.named_buffers() if "num_batches" in name} == {1}


def test_batch_norm_is_refused_in_micro_batches():
    with pytest.raises(autopar.Error, match=r"'resnet\..*normalization' combines the whole batch"):
        imported("resnet").compile(micro_batches=2)
