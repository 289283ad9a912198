"""What every workload has."""

import abc
import dataclasses
from typing import ClassVar

import torch

ADAMW = {"lr": 1e-4, "weight_decay": 0.01}
TYPES = ("f32", "bf16")


@dataclasses.dataclass(frozen=True)
class Workload(abc.ABC):
    """A model with its batches and optimizer. The fields are its sizes."""

    batch_size: int

    #: The name by which a peer that has its own copy of the model finds it.
    architecture: ClassVar[str]
    #: The pattern of the modules that activation checkpointing recomputes.
    blocks: ClassVar[str]
    #: For each framework that has the model, the ways in which it can split it.
    splits: ClassVar[dict[str, tuple[str, ...]]]
    clip_norm: ClassVar[float | None] = 1

    @abc.abstractmethod
    def model(self):
        """Builds the model, with the same weights in every process."""

    @abc.abstractmethod
    def batch(self, step):
        """Returns the model's keyword arguments, which are the same in every process."""

    @abc.abstractmethod
    def flops(self):
        """Returns the FLOPs of a step's matmuls, convolutions and attention, padding included."""

    def count_labels(self, batch):
        """Returns how many labels the loss of a batch, or of some of its samples, averages over."""
        return batch["labels"].numel()

    def strategy(self, dtype):
        """Returns the keys of a strategy that say what is computed, and in which type."""
        clipping = {"clip_norm": self.clip_norm} if self.clip_norm else {}
        amp = {} if dtype == "f32" else {"amp": {"dtype": dtype}}
        return {"optimizer": {"type": "adamw", **ADAMW, **clipping}, **amp}

    def tolerance(self, dtype, split="whole"):
        """Limits the relative difference between autopar's losses and those of a peer."""
        return {"f32": 1e-4, "bf16": 5e-3}[dtype]

    def suits(self, peer, cores):
        """Whether the peer has this model, and can split it evenly over the cores."""
        if peer.split not in self.splits.get(peer.framework, ()):
            return False
        if peer.split == "tensor":
            return self.most_tensor_shards() % cores == 0
        return peer.split == "whole" or self.batch_size % cores == 0

    def most_tensor_shards(self):
        return 1

    def replace(self, **sizes):
        return dataclasses.replace(self, **sizes)


def draw_tokens(step, shape, start, stop):
    # Squaring favours low ids, so there is something to learn and a wrong update shows.
    draws = torch.rand(shape, generator=torch.Generator().manual_seed(step))
    return start + (draws.square() * (stop - start)).long()
