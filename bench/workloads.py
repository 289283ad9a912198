"""The benchmarks' models.

The GPTs are GPT-2 with tied embeddings, separate Q, K and V, and no dropout.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

ADAMW = {"lr": 1e-4, "weight_decay": 0.01}


class Workload(NamedTuple):
    layers: int
    width: int
    heads: int
    vocabulary: int
    batch_size: int
    length: int

    def model(self):
        """Builds the model, with the same weights in every process."""
        torch.manual_seed(0)
        return GPT(self)

    def batch(self, step):
        generator = torch.Generator().manual_seed(step)
        # Squaring favours low ids, so there is something to learn and a wrong update shows.
        draws = torch.rand(self.batch_size, self.length + 1, generator=generator)
        tokens = (draws.square() * self.vocabulary).long()
        return {"tokens": tokens[:, :-1].contiguous(), "targets": tokens[:, 1:].contiguous()}

    def flops(self):
        """The FLOPs of a step's matmuls, with attention's counted below the diagonal only."""
        weights = (12 * self.layers * self.width + self.vocabulary) * self.width
        return (
            6 * self.batch_size * self.length * (weights + self.layers * self.length * self.width)
        )


class Images(NamedTuple):
    """A workload of images for ResNet-18, as `transformers` builds it."""

    batch_size: int
    side: int
    classes: int

    def model(self):
        import transformers

        torch.manual_seed(0)
        config = transformers.ResNetConfig(
            layer_type="basic",
            depths=[2, 2, 2, 2],
            hidden_sizes=[64, 128, 256, 512],
            num_labels=self.classes,
        )
        return Classifier(transformers.ResNetForImageClassification(config))

    def batch(self, step):
        generator = torch.Generator().manual_seed(step)
        return {
            "images": torch.randn(self.batch_size, 3, self.side, self.side, generator=generator),
            "labels": torch.randint(self.classes, [self.batch_size], generator=generator),
        }


WORKLOADS = {
    "gpt-tiny": Workload(layers=4, width=128, heads=4, vocabulary=512, batch_size=8, length=64),
    "gpt-mini": Workload(layers=6, width=384, heads=6, vocabulary=8192, batch_size=8, length=256),
    "gpt2-124m": Workload(
        layers=12, width=768, heads=12, vocabulary=50257, batch_size=4, length=128
    ),
}
RESNET_18 = Images(batch_size=16, side=224, classes=1000)


class Classifier(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images, labels):
        return self.network(images, labels=labels).loss


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normal = self.attention_norm(x)
        query, key, value = (
            project(normal).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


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
