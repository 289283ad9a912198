"""autopar-run's held-out loss is what PyTorch gives for one batch with all the samples."""

import json
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.nn.functional import cross_entropy, normalize

from models import Expression
from training import assert_equal_states, compile_model

TOOL = Path(__file__).parents[2] / "build" / "bin" / "autopar-run"
BATCH_SIZE = 4


def each_token(w, x, y):
    return cross_entropy((x @ w).flatten(0, 1), y.flatten(), reduction="none").view_as(y)


def mean(w, x, y, **options):
    return cross_entropy((x @ w).flatten(0, 1), y.flatten(), **options)


LOSSES = {
    "cross_entropy": lambda w, x, y: mean(w, x, y),
    "class_weights": lambda w, x, y: mean(w, x, y, weight=torch.arange(1.0, 4)),
    "guarded_count": lambda w, x, y: each_token(w, x, y).sum() / (y >= 0).sum().clamp(min=1),
    "float_guard": lambda w, x, y: (
        each_token(w, x, y).sum() / (y >= 0).float().sum().clamp_min(1e-6)
    ),
    "divided_first": lambda w, x, y: (each_token(w, x, y) / ((y >= 0).sum() + 1e-8)).sum(),
    "ratio_of_means": lambda w, x, y: each_token(w, x, y).mean() / (y >= 0).float().mean(),
    "mean_of_samples": lambda w, x, y: (each_token(w, x, y).sum(1) / (y + 101).sum(1)).mean(),
    "stacked": lambda w, x, y: torch.stack([mean(w, x, y), mean(w, x[:, :1], y[:, :1])]).mean(),
    "nan_to_num": lambda w, x, y: mean(w, x, y).nan_to_num(),
    "difference": lambda w, x, y: each_token(w, x, y).sum() / (y.numel() - (y < 0).sum()),
    "added_guard": lambda w, x, y: each_token(w, x, y).sum() / ((n := (y >= 0).sum()) + (n == 0)),
    "dot": lambda w, x, y: each_token(w, x, y).flatten() @ ((y >= 0) / (y >= 0).sum()).flatten(),
    "several_terms": lambda w, x, y: (
        (mean(w, x, y) + mean(w, x[:, :1], y[:, :1])) / 2
        - 0.1 * (x @ w).square().mean()
        + w.square().sum()
    ),
}


def make_data(samples):
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(3, (samples, 6), generator=generator)
    y[torch.rand(samples, 6, generator=generator) < torch.linspace(0, 0.7, samples)[:, None]] = -100
    # The second batch has no label at all.
    y[BATCH_SIZE : 2 * BATCH_SIZE] = -100
    return {"x": torch.randn(samples, 6, 5, generator=generator), "y": y}


def evaluate(folder, loss, sizes, **strategy):
    """For each size of the held-out data: autopar-run's events, and PyTorch's loss."""
    model = Expression(loss, w=torch.linspace(-1, 2, 15).view(5, 3).sin())
    compile_model(model, make_data(BATCH_SIZE), **strategy).save(folder / "model")
    safetensors.torch.save_file(model.state_dict(), folder / "weights")
    safetensors.torch.save_file(make_data(BATCH_SIZE), folder / "train")
    options = "model --weights weights --samples train --eval-samples held --lr 0 --format json"
    for samples in sizes:
        safetensors.torch.save_file(make_data(samples), folder / "held")
        printed = subprocess.check_output([TOOL, *options.split()], cwd=folder)
        yield list(map(json.loads, printed.splitlines())), model(**make_data(samples)).item()


@pytest.mark.parametrize(
    ("name", "strategy"),
    [(name, {}) for name in LOSSES] + [("several_terms", {"mesh": "dp=2", "micro_batches": 2})],
)
def test_every_token_counts_alike(name, strategy, tmp_path):
    for events, expected in evaluate(tmp_path, LOSSES[name], [1, 9, 12, 15], **strategy):
        assert [event["event"] for event in events] == ["step", "evaluation"]
        assert events[-1]["outputs"] == {"loss": pytest.approx(expected, rel=1e-5)}


def test_a_loss_that_couples_the_samples_is_not_extrapolated(tmp_path):
    def spread(w, x, y):
        return (x @ w).var(0).mean()

    [(events, _)] = evaluate(tmp_path, spread, [6])
    w, x = safetensors.torch.load_file(tmp_path / "weights")["w"], make_data(6)["x"]
    expected = (spread(w, x[:4], None) + spread(w, x[[4, 5, 0, 1]], None) / 2) / 1.5
    assert "'loss' is no sum over samples" in events[-2]["message"]
    assert events[-1]["outputs"]["loss"] == pytest.approx(expected.item(), rel=1e-5)


def run_on_pairs(folder, loss, batch, samples):
    """Returns the finished tool, the model, and the held-out batches, of which the last wraps."""
    a, noise = torch.randn(2, samples, 32, generator=torch.Generator().manual_seed(0))
    data, model = {"a": a.clone(), "b": a + 0.3 * noise}, Expression(loss, w=torch.eye(32))
    batches = [
        {name: x[torch.arange(first, first + batch) % samples] for name, x in data.items()}
        for first in range(0, samples, batch)
    ]
    compile_model(model, batches[0]).save(folder / "model")
    for name, tensors in {"weights": model.state_dict(), "train": batches[0], "held": data}.items():
        safetensors.torch.save_file(tensors, folder / name)
    options = "model --weights weights --samples train --eval-samples held --lr 0 --format json"
    command = [TOOL, *options.split(), "--output", "tuned"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True), model, batches


def contrastive(w, a, b):
    scores = normalize(a @ w) @ normalize(b @ w).T
    return cross_entropy(10 * scores, torch.arange(len(a)))


def refuses_copies(w, a, b):
    return -torch.distributions.Normal((a @ w).mean(0), (a @ w).std(0)).log_prob(b).mean()


@pytest.mark.parametrize(("loss", "batch"), [(contrastive, 128), (refuses_copies, 8)])
def test_a_coupled_loss_counts_its_last_batch_in_proportion(loss, batch, tmp_path):
    tool, model, (full, last) = run_on_pairs(tmp_path, loss, batch, batch + batch // 4)
    *_, note, evaluation = map(json.loads, tool.stdout.splitlines())
    expected = (model(**full) + model(**last) / 4) / 1.25
    assert "no sum over samples" in note["message"]
    assert evaluation["outputs"]["loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_the_weights_are_written_although_the_last_evaluation_fails(tmp_path):
    def only_the_first_batch(w, a, b):
        torch._assert_async(a[0, 0] == first, "another batch")
        return (a @ w - b).square().mean()

    first = torch.randn(2, 8, 32, generator=torch.Generator().manual_seed(0))[0, 0, 0]
    tool, model, _ = run_on_pairs(tmp_path, only_the_first_batch, 4, 8)
    assert tool.returncode == 1
    assert "held-out batch 2" in tool.stderr
    assert_equal_states(safetensors.torch.load_file(tmp_path / "tuned"), model.state_dict())
