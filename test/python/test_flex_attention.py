"""`flex_attention` trains as attention that is written out does. PyTorch cannot on a CPU."""

import copy
import functools
import math

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import autopar
from architectures import build
from stack import Imported, most
from training import assert_same_training, train_in_pytorch

BATCH, HEADS, WIDTH = 4, 4, 4
compiled_flex = torch.compile(flex_attention)


def causal(b, h, q, k):
    return q >= k


def written_out(query, key, value, score_mod=None, mask=None, scale=None):
    """`mask` is a tensor. The indices broadcast, where PyTorch maps the function over them."""
    key, value = (x.repeat_interleave(HEADS // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (scale or WIDTH**-0.5)
    if score_mod:
        scores = score_mod(scores, *grid(query.shape[2]))
    scores = scores if mask is None else scores.masked_fill(~mask, -math.inf)
    is_empty = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(is_empty, 0).softmax(-1) * ~is_empty
    return weights @ value, scores


def grid(length):
    return torch.meshgrid(*map(torch.arange, (BATCH, HEADS, length, length)), indexing="ij")


class Layer(nn.Module):
    def __init__(self, form, length):
        super().__init__()
        self.form, self.is_flex = form, True
        self.groups = 2 if form in ("documents", "capped") else HEADS
        self.query, self.out = nn.Linear(8, HEADS * WIDTH), nn.Linear(HEADS * WIDTH, 8)
        self.key, self.value = (nn.Linear(8, self.groups * WIDTH) for _ in range(2))
        self.gate = nn.Linear(8, HEADS)
        self.table = nn.Parameter(torch.randn(HEADS, 2 * length))
        self.window = create_block_mask(self.is_near, None, None, length, length, "cpu", 4)

    @staticmethod
    def is_near(b, h, q, k):
        return (q >= k) & (q - k < 6)

    def functions(self, x, documents):
        """The `score_mod` and the `mask_mod`."""
        length, gates = x.shape[1], self.gate(x)
        return {
            "plain": (None, None),
            "held": (None, self.is_near),
            # A token of document 0 is padding, and attends to nothing.
            "documents": (
                None,
                lambda b, h, q, k: (documents[b, q] == documents[b, k]) & (documents[b, k] > 0),
            ),
            "table": (lambda s, b, h, q, k: s + self.table[h, q - k + length], causal),
            "gate": (lambda s, b, h, q, k: gates[b, k, h] + s, None),
            "hidden": (lambda s, b, h, q, k: torch.where(q > k, s, -math.inf), None),
            "filled": (lambda s, b, h, q, k: torch.where(q > k, s, -1.0), None),
            "capped": (lambda s, b, h, q, k: torch.tanh(s * self.table[h, 0]), causal),
            "lse": (None, causal),
            "blocks": (None, None),
        }[self.form]

    def forward(self, x, documents):
        length = x.shape[1]
        operands = [
            f(x).unflatten(2, (-1, WIDTH)).transpose(1, 2)
            for f in (self.query, self.key, self.value)
        ]
        score_mod, mask_mod = self.functions(x, documents)
        scale = 0.3 if self.form == "table" else None
        if self.is_flex:
            blocks = self.window if self.form == "held" else None
            if self.form == "blocks":
                columns = torch.tensor([[[[1, 0], [0, 1]]]], dtype=torch.int32)
                counts = torch.tensor([[[1, 2]]], dtype=torch.int32)
                blocks = BlockMask.from_kv_blocks(counts, columns, BLOCK_SIZE=length // 2)
            elif mask_mod and blocks is None:
                blocks = create_block_mask(mask_mod, BATCH, None, length, length, x.device)
            y, aux = (compiled_flex if mask_mod else flex_attention)(
                *operands, score_mod, blocks, scale, True, return_aux=AuxRequest(lse=True)
            )
            lse = aux.lse
        else:
            *_, q, k = indices = grid(length)
            mask = mask_mod and mask_mod(*indices)
            if self.form == "blocks":
                mask = (q >= length // 2) | (k >= length // 2)
            y, scores = written_out(*operands, score_mod, mask, scale)
            lse = scores.logsumexp(-1)
        y = y * lse.sigmoid()[..., None] if self.form == "lse" else y
        return x + self.out(y.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self, forms, length):
        super().__init__()
        self.layers = nn.ModuleList(Layer(form, length) for form in forms)

    def forward(self, x, documents):
        for layer in self.layers:
            x = layer(x, documents)
        return x.tanh().square().mean()


FUSED = ("plain", "held", "documents", "table", "gate", "hidden", "blocks")
STORED = ("filled", "capped", "lse")


@functools.cache
def case(forms, length=12):
    torch.manual_seed(0)
    batches = [
        {
            "x": torch.randn(BATCH, length, 8, dtype=torch.float64),
            "documents": torch.randint(3, (BATCH, length)).sort().values,
        }
        for _ in range(2)
    ]
    return Imported(Model(forms, length).double(), batches)


@functools.cache
def expected(forms):
    model = copy.deepcopy(case(forms).model)
    for layer in model.layers:
        layer.is_flex = False
    return train_in_pytorch(model, case(forms).batches)


@pytest.mark.parametrize(
    "strategy",
    [{"mesh": "dp=2", "micro_batches": 2, "sharding": {"stage": 3}}, {"mesh": "tp=2"}],
    ids=["dp", "tp"],
)
@pytest.mark.parametrize("forms", [FUSED, STORED], ids=["fused", "stored"])
def test_trains_like_attention_that_is_written_out(forms, strategy):
    imported = case(forms)
    compiled = imported.compile(**strategy)
    assert_same_training(imported.model, imported.run(compiled), expected(forms))
    assert most(compiled.report(), "flops") <= 0.51 * most(imported.report(), "flops")


def test_masks_and_biases_need_no_matmul_of_scores():
    text = str(case(FUSED).program)
    assert text.count("ap.sdpa") == 2 * len(FUSED)
    assert "ap.dot" not in text


def test_memory_stays_below_a_byte_for_each_score():
    length = 1024
    imported = case(("documents", "held", "hidden"), length)
    assert "bias(" not in str(imported.program)
    assert most(imported.report(), "peak_bytes") < BATCH * HEADS * length * length


def test_verify_takes_a_real_step():
    imported = case(("table", "capped"))
    assert autopar.verify(
        imported.model, imported.batches[0], {"optimizer": {"type": "sgd"}}
    ).agrees


@pytest.mark.filterwarnings("ignore:_compile flag")
def test_transformers_trains_as_with_its_other_attention():
    model, batches = build("mistral")
    wanted = train_in_pytorch(model, batches)
    model.set_attn_implementation("flex_attention")
    actual = Imported(model, batches).train(mesh="dp=2,tp=2")
    assert_same_training(model, actual, wanted)
