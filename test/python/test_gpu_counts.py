"""The launches and bytes of GPT-2's step on a GPU, at its real size."""

import functools

import torch
import transformers

import autopar

STRATEGY = {"amp": {"level": "O2"}, "optimizer": {"type": "adamw", "clip_norm": 1}}
H100 = {"target": "cuda", "cuda_arch": "sm_90", "cluster": "h100"}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}


@functools.cache
def import_gpt2(*inputs, **config):
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False, **config))
        names = ["input_ids", "labels", *inputs]
        batch = {name: torch.zeros(8, 1024, dtype=torch.long) for name in names}
    return autopar.from_torch(model.train(), batch)


def report(program):
    return autopar.explain(program, STRATEGY | H100).report


def test_kernels_move_under_10_gb():
    [rank] = report(import_gpt2(**NO_DROPOUT))["programs"]
    # AdamW alone reads and writes 28 bytes for each parameter.
    assert 28 * 124e6 < rank["kernel_bytes"] < 10e9


def test_a_mask_and_dropout_take_few_launches():
    [rank] = report(import_gpt2("attention_mask"))["programs"]
    assert rank["launches"] < 400


def test_an_odd_vocabulary_is_predicted_to_cost_under_2_percent():
    odd, even = (import_gpt2(**NO_DROPOUT, **size) for size in ({}, {"vocab_size": 50304}))
    assert report(odd)["predicted_step_seconds"] < 1.02 * report(even)["predicted_step_seconds"]
