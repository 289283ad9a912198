"""The GPU kit's checks by step, each step with its riskiest checks first."""

import dataclasses
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

import layers
from attention import Attention
from workloads import GPTWorkload
from workloads.gpu import GPT2, LLAMA
from workloads.plain import MaskedGPTWorkload

SGD = {"type": "sgd", "lr": 1e-2}
# Adam's step is the gradient's sign where that is tiny, unless its epsilon is this large.
ADAMW = {"type": "adamw", "lr": 1e-2, "eps": 0.1, "weight_decay": 0}
CLIPPED = ADAMW | {"clip_norm": 0.5}
BF16 = {"amp": {"dtype": "bf16"}}


@dataclasses.dataclass(frozen=True)
class Case:
    #: A workload, or what makes a layer. Cases that have the same share their import.
    subject: GPTWorkload | Callable[[], layers.Layer]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    optimizer: dict[str, Any] = dataclasses.field(default_factory=SGD.copy)
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The name of what runs it, among the METHODS of check.py.
    method: str = "train_autopar"
    #: A step's calls are issued the first time, then captured in a graph, and then replayed.
    steps: int = 3
    #: PyTorch draws other random bits, so the expected values are those of autopar on a CPU.
    is_random: bool = False
    #: The oldest GPU that it is meant for.
    architecture: int = 80
    #: Limits the error of each tensor's update, relative to that update. The default is by type.
    limit: float | None = None

    def make(self) -> tuple[nn.Module, Callable[[int], layers.Batch]]:
        """Returns the model, and what gives each step's batch."""
        torch.manual_seed(0)
        if not isinstance(self.subject, GPTWorkload):
            layer = self.subject()
            return layer, layer.batch
        model = self.subject.model()
        for block in model.blocks:
            # With the usual small weights attention is near uniform, and a fault in it would hide.
            for linear in block.children():
                if isinstance(linear, nn.Linear):
                    nn.init.normal_(linear.weight, std=linear.in_features**-0.5)
        return model, self.subject.batch

    @property
    def gpus(self) -> int:
        return math.prod(map(int, re.findall(r"\d+", self.options.get("mesh", ""))))

    @property
    def tolerance(self) -> float:
        return self.limit or (0.05 if "amp" in self.options else 1e-3)

    def having(self, **environment: str) -> "Case":
        return dataclasses.replace(self, environment=environment)


# Their length suits every release of cuDNN, and their vocabulary divides by no mesh.
_SIZES = {"layers": 1, "width": 32, "heads": 2, "vocabulary": 203, "batch_size": 2, "length": 128}
GPT = GPTWorkload(**_SIZES)
DEEP_GPT = GPT.replace(layers=2)
SMALL_LLAMA = LLAMA.replace(**_SIZES, mlp_width=96, key_value_heads=1)
PACKED_LLAMA = SMALL_LLAMA.replace(heads=4, key_value_heads=2, packed=True)
ALIGNED = partial(layers.Chain, 256, (64, 256, 72, 128, 40))
# Each of a matmul's three sizes is odd somewhere, in matmuls that are large enough to be padded.
ODD = partial(layers.Chain, 251, (67, 128, 203, 96, 101))
MANY = partial(layers.ManyParameters, 320)
MEGATRON = {
    **dict.fromkeys(("*.query.weight", "*.key.weight", "*.value.weight", "*.up.weight"), "tp,_"),
    **dict.fromkeys(("*.out.weight", "*.down.weight"), "_,tp"),
    "embed.weight": "tp,_",
}
TP = {"mesh": "tp=2", "layouts": MEGATRON, "sequence_parallel": True}
ROUNDS = {"experts": {"capacity": 200}, **BF16}


def _attention(*terms: str, architecture: int = 80, **sizes: Any) -> Case:
    subject = partial(Attention, *terms, **sizes)
    # Its gradients are large, and a larger step would let the two runs drift apart.
    optimizer = SGD | {"lr": 1e-3}
    return Case(subject, BF16, optimizer, is_random="dropout" in sizes, architecture=architecture)


def _functions(dtype: torch.dtype, limit: float) -> Case:
    return Case(partial(layers.Functions, dtype), {}, SGD | {"lr": 1}, steps=1, limit=limit)


_BF16_GPT = Case(GPT, BF16, ADAMW)
_EPILOGUES = Case(ALIGNED, BF16, SGD | {"lr": 1e-3})
_EXPERTS = Case(layers.Mixture, ROUNDS)
_EVERY_TERM = _attention("causal", "window", "padding", "documents", heads=(4, 2), width=32)

STEPS: dict[str, dict[str, Case]] = {
    "core": {
        "bf16": _BF16_GPT,
        "epilogues": _EPILOGUES,
        "optimizer": Case(MANY, BF16, CLIPPED | {"eps": 1e-2, "weight_decay": 0.1}),
        "odd-matmuls": dataclasses.replace(_EPILOGUES, subject=ODD),
        "llama": Case(SMALL_LLAMA, BF16, CLIPPED),
        "norms": Case(layers.Norms),
        "embedding": Case(layers.Embeddings),
        "accumulation": Case(GPT, BF16 | {"micro_batches": 2}),
        "loss-blocks": Case(GPT, BF16 | {"loss_block_tokens": 100}),
        # One unit in the last place of bf16 is at most 2^-7.
        "functions-bf16": _functions(torch.bfloat16, limit=0.01),
        "functions-f32": _functions(torch.float32, limit=1e-5),
        "prefetch": Case(GPT, {}, ADAMW, method="through_loader", steps=5),
        "no-epilogues": _EPILOGUES.having(AUTOPAR_EPILOGUES="0"),
        "no-graphs": _BF16_GPT.having(AUTOPAR_CUDA_GRAPHS="0"),
        "f32": Case(GPT, {}, ADAMW),
        "tool": Case(GPT, {}, ADAMW, method="through_tool"),
    },
    "attention": {
        "padding-mask": _attention("causal", "padding"),
        "attention-dropout": _attention("causal", "padding", width=16, dropout=0.3),
        "trained-bias": _attention("causal", has_bias=True),
        "mask-blocks": _attention("causal", "documents", keys=384, heads=(1, 1), width=8),
        "documents": _attention("causal", "documents"),
        "window": _attention("causal", "window"),
        "grouped-keys": _attention("causal", heads=(4, 2)),
        "wide-heads": _attention("causal", heads=(2, 1), width=256, architecture=90),
        "odd-lengths": _attention("padding", keys=200, queries=77),
        "striped": _attention("striped", queries=64),
        "other-mask": _attention("other"),
        "every-mask": _EVERY_TERM,
        "blockwise": _EVERY_TERM.having(AUTOPAR_CUDNN="0"),
        "no-mask": _attention(),
        "packing": Case(PACKED_LLAMA, BF16),
        "dropout": Case(MaskedGPTWorkload(**_SIZES), BF16, is_random=True),
    },
    "layers": {
        "experts": _EXPERTS,
        "experts-apart": _EXPERTS.having(AUTOPAR_GROUPED_MATMUL="0"),
        "convolutions": Case(layers.Convolutions, BF16),
        "convolutions-f32": Case(layers.Convolutions),
        "repeatable": dataclasses.replace(_BF16_GPT, method="twice").having(AUTOPAR_CUDNN="0"),
        "repeatable-embedding": Case(layers.Embeddings, method="twice"),
        "optimizer-f32": Case(MANY, {}, CLIPPED | {"eps": 1e-3, "weight_decay": 0.1}),
        "norms-bf16": Case(layers.Norms, {"amp": {"dtype": "bf16", "level": "O2"}}),
        "f16": Case(GPT, {"amp": {"dtype": "f16", "level": "O2"}}, ADAMW),
        "recompute": Case(GPT, BF16 | {"recompute": {"modules": ["blocks.*"]}}),
        "sorting": Case(layers.Sorting, steps=1),
    },
    # Libraries and kernels take other paths at the benchmarks' sizes.
    "full-size": {
        "gpt2-layer": Case(GPT2.replace(layers=1, batch_size=4), BF16, SGD | {"lr": 1}, steps=1),
        "llama-layer": Case(LLAMA.replace(layers=1, batch_size=2), BF16, SGD | {"lr": 1}, steps=1),
    },
    "gpus": {
        "zero-3": Case(DEEP_GPT, {"mesh": "dp=2", "sharding": {"stage": 3}, **BF16}, CLIPPED),
        "tp": Case(DEEP_GPT, TP, ADAMW),
        "tp-bf16": Case(GPT, TP | BF16),
        "pp": Case(DEEP_GPT, {"mesh": "pp=2", "micro_batches": 2}, ADAMW),
        **{
            f"sep-{form}": Case(PACKED_LLAMA, {"mesh": "sep=2", "context_parallel": form, **BF16})
            for form in ("ring", "heads", "gather")
        },
        "ep": Case(layers.Mixture, {"mesh": "ep=2", **ROUNDS}),
        "dp": Case(GPT, {"mesh": "dp=2"}, ADAMW),
    },
}
CASES = {name: case for step in STEPS.values() for name, case in step.items()}
