"""The head and the loss run in blocks of tokens, whatever the loss and the mesh."""

import functools
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autopar
from training import SGD, assert_same_training, train, train_in_pytorch

VOCABULARY, WIDTH = 1031, 16
SPLIT_VOCABULARY = {"head.weight": "tp,_", "head.bias": "tp"}


def cross_entropy(logits, labels, **options):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), **options)


def preference(model, hidden, labels):
    """As in DPO, each token's gradient depends on the other tokens' losses."""
    picked = model.head(hidden).log_softmax(-1).gather(2, labels.clamp(min=0)[..., None])[..., 0]
    return -F.logsigmoid((picked * (labels >= 0)).sum(1) / 10 + 5).mean()


def distillation(model, hidden, labels):
    teacher = F.linear(hidden.detach().flip(-1), model.teacher).softmax(-1)
    return -(teacher * model.head(hidden).log_softmax(-1)).sum(-1).mean()


def with_accuracy(model, hidden, labels):
    logits = model.head(hidden)
    return cross_entropy(logits, labels) + (logits.argmax(-1) < 500).double().mean()


def normalized(model, hidden, labels):
    """A row of zeros from the head would give the scale a gradient of NaN."""
    logits = F.linear(hidden, model.head.weight) * model.scale
    return cross_entropy(logits / logits.square().sum(-1, keepdim=True).sqrt(), labels)


LOSSES = {
    "plain": lambda m, hidden, labels: cross_entropy(m.head(hidden), labels),
    "smoothed": lambda m, hidden, labels: (
        cross_entropy(m.head(hidden), labels, label_smoothing=0.1, reduction="sum") / 50
    ),
    "soft_capped": lambda m, hidden, labels: cross_entropy(
        (m.head(hidden) * m.scale / 3).tanh() * 3, labels
    ),
    "tied": lambda m, hidden, labels: cross_entropy(F.linear(hidden, m.embed.weight), labels),
    "shifted": lambda m, hidden, labels: cross_entropy(m.head(hidden)[:, :-1], labels[:, 1:]),
    "classes_second": lambda m, hidden, labels: F.cross_entropy(m.head(hidden).mT, labels),
    "root": lambda m, hidden, labels: cross_entropy(m.head(hidden), labels).sqrt(),
    "preference": preference,
    "distillation": distillation,
    "with_accuracy": with_accuracy,
    "normalized": normalized,
}


class LanguageModel(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(4)))
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.scale = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("teacher", torch.randn(VOCABULARY, WIDTH))

    def forward(self, tokens, labels):
        return self.loss(self, self.layers(self.embed(tokens)).tanh(), labels)


@functools.cache
def make(loss, rows=6, length=10, dtype=torch.float64):
    torch.manual_seed(0)
    model, batches = LanguageModel(LOSSES[loss]).to(dtype), []
    for _ in range(2):
        tokens, labels = torch.randint(VOCABULARY, (2, rows, length))
        labels[torch.rand(rows, length) < 0.3] = -100
        labels[:, -3:] = labels[1] = -100
        batches.append({"tokens": tokens, "labels": labels})
    return model, batches, autopar.from_torch(model, batches[0])


def check(loss, **strategy):
    model, batches, program = make(loss)
    actual = train(model, batches, program=program, **strategy)
    assert_same_training(model, actual, train_in_pytorch(model, batches))


def report(loss, **strategy):
    """For 2,048 tokens, whose logits take 8 MiB."""
    program = make(loss, 8, 256, torch.float32)[2]
    return autopar.explain(program, {"optimizer": SGD, **strategy}).report


def most(found, field):
    return max(program[field] for program in found["programs"])


@pytest.fixture(autouse=True)
def poison(monkeypatch):
    monkeypatch.setenv("AUTOPAR_POISON", "1")


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_trains_like_pytorch(loss):
    check(loss)
    check(loss, loss_block_tokens=18)
    check(loss, loss_block_tokens=4, mesh="dp=2,tp=2", layouts=SPLIT_VOCABULARY, micro_batches=2)


STRATEGIES = {
    "uneven_rows": {"mesh": "dp=4", "sharding": {"stage": 3}},
    "context": {"mesh": "sep=2"},
    "sequence": {"mesh": "tp=2", "layouts": SPLIT_VOCABULARY, "sequence_parallel": True},
    "zero_2": {"mesh": "dp=2", "sharding": {"stage": 2}, "micro_batches": 3},
    "1f1b": {"mesh": "pp=2", "micro_batches": 2},
    "zb-v": {"mesh": "pp=2", "micro_batches": 2, "pipeline": {"schedule": "zb-v"}},
    "one_micro_batch": {"mesh": "pp=2"},
    "recomputed": {"recompute": {"checkpoints": ["layers.1", "head"]}},
}


@pytest.mark.filterwarnings("ignore:with one micro-batch")
@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_trains_like_pytorch(name):
    check(
        "soft_capped" if name in ("sequence", "recomputed") else "tied",
        loss_block_tokens=8,
        **STRATEGIES[name],
    )


@pytest.mark.usefixtures("doubles")
def test_blocks_train_like_pytorch_on_a_gpu():
    check("plain", loss_block_tokens=18, target="cuda", micro_batches=2)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_logits_never_exist_in_full(loss):
    full, blocks = (report(loss, loss_block_tokens=tokens) for tokens in (2048, 128))
    assert most(full, "peak_bytes") > 8 << 20
    assert most(blocks, "peak_bytes") < 4 << 20
    assert blocks["warnings"] == []
    head = 2 * 2048 * VOCABULARY * WIDTH if loss in ("root", "preference") else 0
    assert most(blocks, "flops") == most(full, "flops") + head


@pytest.mark.parametrize("name", [n for n in STRATEGIES if n != "recomputed"])
def test_blocks_save_memory_under_every_strategy(name):
    full, blocks = (report("plain", loss_block_tokens=n, **STRATEGIES[name]) for n in (2048, 64))
    assert most(blocks, "peak_bytes") < 0.7 * most(full, "peak_bytes")
    assert most(blocks, "flops") == most(full, "flops")


def test_blocks_add_their_gradients_in_f32():
    """Each of 64 blocks adds the same to the gradient, which bf16 would soon round away."""
    model, batches, _ = make("plain", dtype=torch.float32)
    batch = {name: torch.full((1, 64), 7) for name in batches[0]}
    program = autopar.from_torch(model, batch)
    one, many = (
        train(model, [batch], program=program, amp={}, loss_block_tokens=tokens).state[
            "head.weight"
        ]
        - model.head.weight
        for tokens in (64, 1)
    )
    assert (many - one).abs().max() <= one.abs().max() * 2**-8


def test_a_planner_for_cpus_lets_the_ranks_share_the_labels(tmp_path):
    """`dp` sends a little less, but only `tp` also divides what ignored labels save."""
    device = {"type": "CPU", "memory": 8, "sp_gflops": 80}
    (tmp_path / "cpus").write_text(
        json.dumps({"machines": 1, "devices_per_machine": 2, "device": device})
    )
    model = nn.Sequential(nn.Embedding(4096, 256), nn.Linear(256, 4096))
    ids = torch.zeros(128, 256, dtype=torch.long)
    program = autopar.from_torch(
        model,
        {"input": ids, "labels": ids},
        loss=lambda model, batch: cross_entropy(model(batch["input"]), batch["labels"]),
    )
    given = {"optimizer": SGD, "cluster": str(tmp_path / "cpus")}
    chosen, replicas = (
        autopar.explain(program, given | own).report for own in ({"auto": {}}, {"mesh": "dp=2"})
    )
    assert chosen["strategy"]["mesh"] == "tp=2"
    assert replicas["predicted_step_seconds"] < chosen["predicted_step_seconds"]


def test_a_block_size_that_cannot_apply_is_a_warning():
    model = LanguageModel(lambda m, hidden, labels: m.head(hidden).cumsum(1).square().mean())
    program = autopar.from_torch(model, make("plain")[1][0])
    (warning,) = autopar.explain(program, {"optimizer": SGD, "loss_block_tokens": 4}).report[
        "warnings"
    ]
    assert "loss_block_tokens has no effect" in warning
    with pytest.raises(autopar.Error, match="loss_block_tokens"):
        autopar.explain(program, {"loss_block_tokens": 0})
