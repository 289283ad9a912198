"""GPT-2 with tied embeddings, separate Q, K and V, and no dropout."""

import dataclasses
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import nn

from workloads.base import Workload, draw_tokens


@dataclasses.dataclass(frozen=True)
class GPTWorkload(Workload):
    layers: int
    width: int
    heads: int
    vocabulary: int
    length: int

    architecture = "gpt"
    blocks = "blocks.*"
    splits: ClassVar = dict.fromkeys(("torch", "jax"), ("whole", "data", "sharded", "tensor"))
    clip_norm = None

    def model(self):
        torch.manual_seed(0)
        return GPT(self)

    def batch(self, step):
        tokens = draw_tokens(step, (self.batch_size, self.length + 1), 0, self.vocabulary)
        return {"tokens": tokens[:, :-1].contiguous(), "targets": tokens[:, 1:].contiguous()}

    def flops(self):
        """Attention is counted below the diagonal only."""
        weights = (12 * self.layers * self.width + self.vocabulary) * self.width
        return (
            6 * self.batch_size * self.length * (weights + self.layers * self.length * self.width)
        )

    def count_labels(self, batch):
        return batch["targets"].numel()

    def most_tensor_shards(self):
        return self.heads


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, x, **options):
        normal = self.attention_norm(x)
        query, key, value = (
            project(normal).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(query, key, value, **options)
        return self.out(attended.transpose(1, 2).flatten(2))

    def mlp(self, x):
        return self.down(F.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))

    def forward(self, x):
        x = x + self.attend(x, is_causal=True)
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.embed = nn.Embedding(size.vocabulary, size.width)
        self.positions = nn.Embedding(size.length, size.width)
        self.blocks = nn.Sequential(*(Block(size.width, size.heads) for _ in range(size.layers)))
        self.norm = nn.LayerNorm(size.width)
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def encode(self, tokens):
        x = self.embed(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        return self.norm(self.blocks(x))

    def forward(self, tokens, targets):
        logits = F.linear(self.encode(tokens), self.embed.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
