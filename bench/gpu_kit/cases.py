"""What the GPU kit compiles and runs."""

from typing import Any, NamedTuple

import torch

from workloads import ADAMW, GPTS, GPTWorkload

# Its length suits every release of cuDNN, and its vocabulary divides by no mesh.
SMALL = GPTWorkload(layers=2, width=32, heads=2, vocabulary=203, batch_size=2, length=128)
TIMED = GPTS["gpt2-124m"].replace(batch_size=8, length=1024)
CHECKED_STEPS = 3
# Adam's step is the gradient's sign where that is tiny, unless its epsilon is this large.
CHECKED_ADAMW = {"lr": 1e-2, "eps": 1e-2, "weight_decay": 0.01}

MEGATRON = {
    **dict.fromkeys(("*.query.weight", "*.key.weight", "*.value.weight", "*.up.weight"), "tp,_"),
    **dict.fromkeys(("*.out.weight", "*.down.weight"), "_,tp"),
    "embed.weight": "tp,_",
}
BF16 = {"amp": {"dtype": "bf16"}}


class Case(NamedTuple):
    options: dict[str, Any]
    gpus: int = 1
    workload: GPTWorkload = SMALL

    def model(self) -> torch.nn.Module:
        model = self.workload.model()
        if self.workload == SMALL:
            # With the usual small weights attention is near uniform, and a fault in it would hide.
            for weight in model.blocks.parameters():
                weight.data *= 10 if weight.dim() == 2 else 1
        return model

    @property
    def adamw(self) -> dict[str, float]:
        return CHECKED_ADAMW if self.workload == SMALL else ADAMW

    @property
    def strategy(self) -> dict[str, Any]:
        return {"target": "cuda", "optimizer": {"type": "adamw", **self.adamw}, **self.options}

    @property
    def tolerance(self) -> float:
        """Limits the weights' distance from PyTorch's in f32, relative to how far those moved."""
        return 0.05 if "amp" in self.options else 1e-3


CHECKS = {
    "f32": Case({}),
    "bf16": Case(BF16),
    "f16": Case({"amp": {"dtype": "f16", "level": "O2"}}),
    "dp": Case({"mesh": "dp=2"}, gpus=2),
    "tp": Case({"mesh": "tp=2", "layouts": MEGATRON, "sequence_parallel": True}, gpus=2),
    "pp": Case({"mesh": "pp=2", "micro_batches": 2}, gpus=2),
    "zero-3": Case({"mesh": "dp=2", "sharding": {"stage": 3}, **BF16}, gpus=2),
}
# Like PyTorch's autocast, level O1 keeps the residual stream in f32.
CASES = {**CHECKS, "gpt2-124m": Case(BF16, workload=TIMED)}
