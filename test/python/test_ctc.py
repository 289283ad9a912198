"""`ctc_loss` has PyTorch's values and gradients, for each form of its targets and lengths."""

import functools
import math

import pytest
import torch
from torch import nn
from torch.nn.functional import ctc_loss

import autopar
from architectures import build
from stack import Imported

FRAMES, CLASSES, WIDTH = 9, 4, 5


def batch(frames, lengths):
    lengths = torch.tensor(lengths)
    is_label = torch.arange(WIDTH) < lengths[:, None]
    labels = torch.randint(1, CLASSES, is_label.shape).masked_fill(~is_label, -100)
    return {
        "x": torch.randn(len(frames), FRAMES, 3, dtype=torch.float64),
        "padded": labels,
        "joined": labels[is_label].int(),
        "frames": torch.tensor(frames),
        "lengths": lengths,
    }


def batches():
    """They have empty targets, an empty input, and targets that do not fit their frames."""
    torch.manual_seed(0)
    return [batch([9, 7, 2, 8], [5, 0, 3, 2]), batch([0, 9, 5, 9], [0, 4, 5, 1])]


class Forms(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, CLASSES).double()
        self.loss = nn.CTCLoss(zero_infinity=True)

    def forward(self, x, padded, joined, frames, lengths):
        scores = self.head(x).transpose(0, 1)
        chances, selected = scores.log_softmax(2), padded[padded >= 0]
        each = ctc_loss(chances, joined, frames, lengths, reduction="none", zero_infinity=True)
        # These scores are not normalized, and then PyTorch's gradient is not the derivative.
        total = ctc_loss(scores, padded - 1, frames, lengths, CLASSES - 1, "sum", True)
        mean = self.loss(chances, selected.int(), frames, lengths)
        return mean + 0.1 * total + 0.1 * (each * (frames - 3)).mean()


def test_trains_like_pytorch():
    data = batches()
    Imported(Forms(), data).assert_trains_like_pytorch(mesh="dp=3", micro_batches=2)


class Values(nn.Module):
    def forward(self, x, padded, frames, lengths):
        chances = x.log_softmax(2).transpose(0, 1)
        return {
            "each": ctc_loss(chances, padded.clamp(max=2), frames, lengths, reduction="none"),
            "alone": ctc_loss(chances[:, 0], torch.tensor([1, 1]), (7,), (2,), reduction="none"),
        }


def unjoined(each):
    return {name: x for name, x in each.items() if name != "joined"}


@functools.cache
def values():
    return autopar.compile(autopar.from_torch(Values(), unjoined(batches()[0])), {})


def test_a_target_without_an_alignment_has_an_infinite_loss():
    data = unjoined(batches()[0])
    with autopar.Trainer(values(), {}) as trainer:
        actual, wanted = trainer.evaluate(data), Values()(**data)
    assert actual["each"][2] == math.inf
    torch.testing.assert_close(actual["each"], wanted["each"])
    assert actual["alone"] == pytest.approx(wanted["alone"].item())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": [9, 10, 2, 8]}, "input_lengths exceeds the 9 frames"),
        ({"lengths": [5, -1, 3, 2]}, "target_lengths is negative"),
        ({"lengths": [6, 0, 3, 2]}, "target_lengths exceeds the 5 targets"),
        ({"lengths": [5, 1, 3, 2]}, "-100"),
    ],
)
def test_bad_lengths_fail_the_call(change, message):
    data = unjoined(batches()[0]) | {name: torch.tensor(x) for name, x in change.items()}
    failure = pytest.raises(autopar.Error, match=rf"test_ctc\.py:\d+.*{message}")
    with autopar.Trainer(values(), {}) as trainer, failure:
        trainer.evaluate(data)


def test_wav2vec2_takes_the_masks_of_spec_augment_from_the_batch():
    model, data = build("wav2vec2_ctc")
    model.config.mask_time_prob = 0.5
    model.wav2vec2.masked_spec_embed = nn.Parameter(torch.randn(model.config.hidden_size))
    with pytest.raises(autopar.Error, match=r"wav2vec2\.py:\d+.*SpecAugment.*mask_time_indices"):
        autopar.from_torch(model, data[0])
    data = [each | {"mask_time_indices": torch.rand(5, 9) < 0.3} for each in data]
    Imported(model, data).assert_trains_like_pytorch(mesh="pp=2", micro_batches=2)


def test_layer_drop_is_refused_with_its_setting():
    model, data = build("wav2vec2_ctc")
    model.config.layerdrop = 0.1
    with pytest.raises(autopar.Error, match=r"wav2vec2\.py:\d+.*random number.*layerdrop"):
        autopar.from_torch(model, data[0])
