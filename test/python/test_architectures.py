"""Architectures from `transformers` train as they do in PyTorch, and docs/models.md says which.

A run takes a few of them, by the day. AUTOPAR_ALL_ARCHITECTURES=1 takes all.
"""

import pytest

import autopar
from architectures import ARCHITECTURES, build, todays
from models_page import named_under
from training import assert_trains_like_pytorch

# What the error must say.
REFUSED = {
    "longformer": "control flow",
    "switch_transformers": "control flow",
}
# In f32, PyTorch's own update is 0.5% off its update in f64, so these are compared in f64.
ILL_CONDITIONED = {"mobilenet_v2"}


@pytest.mark.parametrize("name", todays(ARCHITECTURES, 3))
def test_trains_like_pytorch(name):
    model, batches = build(name)
    if name in ILL_CONDITIONED:
        model.double()
        batches = [each | {"pixel_values": each["pixel_values"].double()} for each in batches]
    if name in REFUSED:
        with pytest.raises(autopar.Error, match=rf"modeling_{name}\.py:\d+.*{REFUSED[name]}"):
            autopar.from_torch(model, batches[0])
    else:
        assert_trains_like_pytorch(model, batches, mesh="dp=2,tp=2")


def test_the_page_lists_the_architectures():
    assert named_under("Architectures that train") == sorted(ARCHITECTURES.keys() - REFUSED.keys())
    assert named_under("Architectures that are refused") == sorted(REFUSED)
