"""Architectures from `transformers` train as they do in PyTorch, and docs/models.md says which.

A run takes one of each kind. AUTOPAR_ALL_ARCHITECTURES=1 takes all.
"""

import functools

import pytest

import autopar
from architectures import ARCHITECTURES, LARGEST_SHARE, imported, selected
from models_page import named_under
from stack import most

REFUSED = ["longformer", "switch_transformers"]
TRAINED = [name for name in ARCHITECTURES if name not in REFUSED]
USUAL = ["gemma2", "mixtral", "mamba2", "roberta", "bart", "convnext", "clip", "wav2vec2"]
# Why an axis leaves a rank more than its share of the FLOPs.
UNDIVIDED = {
    ("deberta_v2", "dp"): "every rank projects the relative positions, which have no batch",
    ("fnet", "tp"): "every rank computes the Fourier transforms, which have no weights",
    ("qwen3_next", "tp"): "a bare tp axis does not split linear attention",
}


@pytest.mark.parametrize("name", selected(TRAINED, USUAL))
def test_trains_like_pytorch(name):
    imported(name).assert_trains_like_pytorch(mesh="dp=2,tp=2")


@functools.cache
def flops(name, **strategy):
    return most(imported(name).report(**strategy), "flops")


@pytest.mark.parametrize("axis", ["dp", "tp"])
@pytest.mark.parametrize("name", selected(TRAINED, USUAL))
def test_a_second_rank_divides_the_flops(name, axis, request):
    split, serial = flops(name, mesh=f"{axis}=2"), flops(name)
    if reason := UNDIVIDED.get((name, axis)):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert 0 < split <= LARGEST_SHARE * serial


@pytest.mark.parametrize("name", selected(REFUSED, ["longformer"]))
def test_control_flow_on_the_data_is_refused(name):
    with pytest.raises(autopar.Error, match=rf"modeling_{name}\.py:\d+.*control flow"):
        imported(name)


def test_the_page_lists_the_architectures():
    assert named_under("Architectures that train") == sorted(TRAINED)
    assert named_under("Architectures that are refused") == REFUSED
