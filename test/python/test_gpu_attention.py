"""Attention on the doubles: which kernel it gets on a GPU, and that both give the right values."""

import pytest
import torch
import torch.nn.functional as F
import transformers

import autopar
from models import Expression, llama, mistral, token_batches
from training import SGD, assert_trains_like_pytorch, compile_model, run_steps, train

pytestmark = pytest.mark.usefixtures("doubles")


def draw(*shape, seed=0):
    """Numbers that bf16 and f16 hold exactly."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(*shape, generator=generator) * 16).round() / 16


def index(ids):
    positions = torch.arange(ids.shape[1])
    return positions[:, None], positions


def causal(ids):
    query, key = index(ids)
    return query >= key


def window(ids, size=5):
    query, key = index(ids)
    return (query >= key) & (query - key < size)


def padding(ids):
    return (ids != 0)[:, None, None, :]


def documents(ids):
    return ids[:, None, :, None] == ids[:, None, None, :]


def draw_ids(length):
    """Left padding and holes, and a sample that is all padding."""
    ids = torch.arange(length).repeat(3, 1) // (length // 3)
    ids[1] = torch.randint(3, (length,), generator=torch.Generator().manual_seed(0))
    ids[2] = 0
    return ids


class Attention(Expression):
    """The gradient of `w` is the output. In f64, this is the reference for the 16-bit `dtype`."""

    def __init__(self, mask, length, *, queries=None, heads=(2, 2), width=8, bias=None, **options):
        self.dtype = options.pop("dtype", torch.float16)

        def function(q, k, v, w, ids):
            dtype = torch.float64 if q.dtype == torch.float64 else self.dtype
            added = None if mask is None else mask(ids)
            if bias is not None:
                added = self.bias.to(dtype)
                added = added if mask is None else added.masked_fill(~mask(ids), -torch.inf)
            operands = (x.to(dtype).transpose(1, 2) for x in (q, k, v))
            output = F.scaled_dot_product_attention(*operands, added, enable_gqa=True, **options)
            return (output.transpose(1, 2).to(w.dtype) * w).sum()

        by_query, by_key = (3, queries or length, heads[0], width), (3, length, heads[1], width)
        shapes = {"q": by_query, "k": by_key, "v": by_key, "w": by_query}
        shapes |= {} if bias is None else {"bias": bias}
        parameters = {name: draw(*shapes[name], seed=seed) for seed, name in enumerate(shapes)}
        super().__init__(function, **parameters)
        self.batch = {"ids": draw_ids(length)}

    def compile(self, **strategy):
        return compile_model(self, self.batch, optimizer={"type": "sgd", "lr": 1}, **strategy)

    def find_gradients(self, compiled):
        after = run_steps(compiled, self.state_dict(), [self.batch]).state
        return {name: (before - after[name]).double() for name, before in self.state_dict().items()}

    def find_exact_gradients(self):
        self.double()(**self.batch).backward()
        gradients = {name: parameter.grad.clone() for name, parameter in self.named_parameters()}
        self.float()
        return gradients


def assert_both_kernels_give(model, expected, doubles, monkeypatch, capfd):
    """Returns the report's entry, and how many calls of cuDNN a step makes."""
    monkeypatch.setenv("AUTOPAR_POISON", "1")
    compiled = model.compile(target="cuda", cuda_arch="sm_90")
    before = doubles.count("cudnnBackendExecute")
    fused = model.find_gradients(compiled)
    monkeypatch.setenv("AUTOPAR_CUDNN", "0")
    blockwise = model.find_gradients(compiled)
    assert capfd.readouterr().err == ""
    for name, wanted in expected.items():
        tolerance = 2 * torch.finfo(model.dtype).eps * wanted.abs().max().item()
        for actual in fused, blockwise:
            torch.testing.assert_close(actual[name], wanted, rtol=0, atol=tolerance, msg=name)
    [entry] = compiled.report()["programs"][0]["attention"]
    assert entry["kernel"] == "fused"
    return entry, doubles.count("cudnnBackendExecute") - before


def striped(ids):
    """The odd positions ask, as on one rank of striped context parallelism."""
    return 2 * torch.arange(ids.shape[1] // 2)[:, None] + 1 >= index(ids)[1]


# The mask, the other arguments of Attention, and the terms that the compiler finds.
FORMS = {
    "window": (window, {}, ["causal", "window"]),
    "padding": (padding, {"queries": 7}, ["key_padding"]),
    "grouped heads": (
        lambda ids: causal(ids) & padding(ids),
        {"heads": (6, 2), "dtype": torch.bfloat16},
        ["causal", "key_padding"],
    ),
    "one wide key head": (None, {"heads": (2, 1), "width": 256, "is_causal": True}, ["causal"]),
    "documents": (
        lambda ids: window(ids) & documents(ids),
        {},
        ["causal", "window", "same_document"],
    ),
    "striped": (striped, {"queries": 12}, ["causal"]),
    "other": (lambda ids: (ids[:, None, :, None] > 0) & ~window(ids), {}, ["other"]),
    "bias": (lambda ids: causal(ids) & padding(ids), {"bias": (1, 2, 24, 24)}, []),
    "bias of keys": (None, {"bias": (3, 1, 1, 24), "dtype": torch.bfloat16}, []),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_one_fused_call(form, doubles, monkeypatch, capfd):
    mask, arguments, terms = FORMS[form]
    model = Attention(mask, 24, **arguments)
    expected = model.find_exact_gradients()
    entry, calls = assert_both_kernels_give(model, expected, doubles, monkeypatch, capfd)
    # Forward and gradient each run at start-up and in the step.
    assert (entry["mask"], calls) == (terms, 4)


@pytest.mark.parametrize(
    ("mask", "arguments"),
    [
        (lambda ids: window(ids, 100) & documents(ids) & padding(ids), {"heads": (2, 1)}),
        (None, {"heads": (1, 1), "bias": (1, 1, 1, 300)}),
    ],
    ids=["documents", "bias"],
)
def test_large_masks_are_written_in_blocks(mask, arguments, doubles, monkeypatch, capfd):
    model = Attention(mask, 300, **arguments)
    expected = model.find_exact_gradients()
    assert assert_both_kernels_give(model, expected, doubles, monkeypatch, capfd)[1] > 4


@pytest.mark.parametrize("length", [24, 200])
def test_dropout_keeps_the_cpus_bits(length, doubles, monkeypatch, capfd):
    model = Attention(lambda ids: causal(ids) & padding(ids), length, dropout_p=0.3)
    model.dtype = torch.float32
    expected = model.find_gradients(model.compile())
    model.dtype = torch.float16
    calls = assert_both_kernels_give(model, expected, doubles, monkeypatch, capfd)[1]
    assert calls == (4 if length == 24 else 8)


def test_a_row_whose_bias_is_the_least_number_attends_to_all_keys_alike():
    def function(q, bias):
        return F.scaled_dot_product_attention(*[q.bfloat16()] * 3, bias.bfloat16()).float().sum()

    model = Expression(function, q=draw(1, 1, 16, 8))
    batch = {"bias": torch.full((1, 1, 16, 16), torch.finfo(torch.bfloat16).min)}
    [outputs] = train(model, [batch], target="cuda").outputs
    assert outputs["loss"] == pytest.approx(model.q.sum().item(), rel=2**-8)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_packed_positions_with_gaps_and_repeats_train_as_in_pytorch(target):
    model = llama(
        layers=1, family=transformers.MistralForCausalLM, sliding_window=3, use_cache=False
    )
    positions = torch.tensor([[0, 1, 2, 3, 4, 0, 1, 2, 0], [7, 8, 9, 10, 10, 11, 20, 21, 3]])
    ids = token_batches()[0]["input_ids"][:2]
    batch = {"input_ids": ids, "labels": ids, "position_ids": positions}
    assert_trains_like_pytorch(model, [batch], target=target)


def explain_attention(model, batch, **strategy):
    strategy = {"target": "cuda", "optimizer": SGD, **strategy}
    explanation = autopar.explain(autopar.from_torch(model, batch), strategy)
    return explanation.report["programs"][0]["attention"], str(explanation)


def packed():
    ids = torch.ones(2, 9, dtype=torch.long)
    return {"input_ids": ids, "labels": ids, "position_ids": ids}


def bert():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=64, num_hidden_layers=1, **sizes)
    return transformers.BertForMaskedLM(config)


@pytest.mark.parametrize(
    ("model", "batch", "terms"),
    [
        (lambda: llama(layers=1, use_cache=False), token_batches()[0], ["causal"]),
        (lambda: llama(layers=1, use_cache=False), packed(), ["causal", "same_document"]),
        (lambda: mistral(1), token_batches(masked=True)[0], ["causal", "window", "key_padding"]),
        (bert, token_batches(masked=True)[0], ["key_padding"]),
    ],
    ids=["no cache", "packed", "window", "bert"],
)
def test_the_masks_of_transformers_are_understood(model, batch, terms):
    [entry], _ = explain_attention(model(), batch)
    assert entry["mask"] == terms


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"dtype": torch.float32}, "takes only bf16 and f16, and this is in f32"),
        ({"width": 12}, "the head dimension 12 is no multiple of 8"),
        ({"width": 256}, "limit for sm_80, which is 128; with cuda_arch sm_90 it is 256"),
    ],
)
def test_the_report_says_why_attention_is_blockwise(arguments, reason):
    model = Attention(None, 24, **arguments)
    [entry], text = explain_attention(model, model.batch)
    assert entry["kernel"] == "blockwise"
    assert reason in entry["reason"]
    assert reason in text
    [on_cpu], _ = explain_attention(model, model.batch, target="cpu")
    assert (on_cpu["kernel"], "reason" in on_cpu) == ("blockwise", False)
